package agent

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	maxResultText = 16 << 10
	maxHintText   = 4 << 10
	maxSections   = 32
	maxListed     = 50 // names in one list
)

// FormatResult returns what a model should read of a result, in at most 16 KiB.
// Output is as a terminal would leave it, with displays in their places. Long
// output keeps its head and tail, the hint is kept whole, and images are named,
// never encoded. Artifacts that were saved from the result are listed.
//
// It assumes that the caller passes charts on. If not, use [FormatResultUnseen].
func FormatResult(result *cellar.Result, saved ...Artifact) string {
	return FormatResultUnseen(result, func(int) bool { return false }, saved...)
}

// FormatResultUnseen is [FormatResult] that also tells the model which charts
// reached neither it nor the user. It asks unseen about each, by its index in Displays.
func FormatResultUnseen(result *cellar.Result, unseen func(display int) bool, saved ...Artifact) string {
	output, lostCharts := describeOutput(result, unseen)
	stderr, exception := labelled("[stderr]\n", strings.TrimLeft(readable(result.Stderr), "\n")), readable(describeException(result.Error))
	hint := clipped(withoutRepeats(readable(result.Hint), exception), maxHintText)
	ending := joinLines(lostCharts, describeStatus(result), labelled("Hint: ", hint))
	last := len(output) - 1
	sections := append(output[:last:last], stderr, output[last], exception, describeFiles(result, saved))
	if len(sections) > maxSections { // each would get too little
		sections = append([]string{joinLines(output[:last]...)}, sections[last:]...)
	}
	share(sections, maxResultText-len(ending)-len(sections))
	text := joinLines(append(sections, ending)...)
	if strings.TrimSpace(text) == "" {
		return "(no output)"
	}
	return text
}

// readable returns text without what only a terminal or a browser can use.
func readable(text string) string {
	return strings.TrimRight(withoutDataURLs(terminal.Render(strings.ToValidUTF8(text, "\ufffd"))), "\n")
}

// withoutRepeats drops the sentences of a hint that it, or the text before it, has said already.
func withoutRepeats(hint, before string) string {
	var kept []string
	for sentence := range strings.SplitAfterSeq(hint, ". ") {
		words := strings.TrimRight(sentence, ". ")
		said := slices.ContainsFunc(kept, func(other string) bool { return strings.TrimRight(other, ". ") == words })
		if strings.Count(words, " ") < 2 || !said && !strings.Contains(before, words) {
			kept = append(kept, sentence)
		}
	}
	return strings.TrimSpace(strings.Join(kept, ""))
}

// share clips sections to room bytes in all. Short ones stay whole, so that a
// flood of output cannot push out a traceback.
func share(sections []string, room int) {
	order := make([]int, len(sections))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(len(sections[a]), len(sections[b])) })
	for done, i := range order {
		sections[i] = clipped(sections[i], room/(len(order)-done))
		room -= len(sections[i])
	}
}

func describeStatus(result *cellar.Result) string {
	var facts []string
	if result.Status != cellar.StatusOK && (result.Status != cellar.StatusError || result.Error == nil) {
		facts = append(facts, "status: "+clipped(string(result.Status), 64))
	}
	if result.ExitCode != nil && *result.ExitCode != 0 {
		facts = append(facts, fmt.Sprintf("exit code: %d", *result.ExitCode))
	}
	if result.State == cellar.StateRestored || result.State == cellar.StateLost {
		facts = append(facts, "variables: "+string(result.State))
	}
	if len(facts) == 0 {
		return ""
	}
	return "[" + strings.Join(facts, ", ") + "]"
}

func describeException(exception *cellar.Exception) string {
	switch {
	case exception == nil:
		return ""
	case exception.Name != "" && strings.Contains(exception.Traceback, exception.Name):
		return exception.Traceback
	}
	return joinLines(strings.TrimRight(exception.Traceback, "\n"), exception.Name+labelled(": ", exception.Message))
}

var dataURL = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`;base64,[A-Za-z0-9+/]{128,}=*`) })

func withoutDataURLs(text string) string {
	return dataURL().ReplaceAllLiteralString(text, ";base64,[data left out]")
}

func nameAndSize(name string, size int64) string {
	return fmt.Sprintf("%s (%s)", quoteName(name), bytesize.Format(size))
}

// quoteName keeps an untrusted name on one line.
func quoteName(name string) string { return "`" + terminal.Line(clipped(name, 512)) + "`" }

// list joins the first names, and counts the rest with those already dropped.
func list(names []string, dropped int) string { return listUpTo(maxListed, names, dropped) }

func listUpTo(most int, names []string, dropped int) string {
	shown := min(len(names), most)
	text := strings.Join(names[:shown], ", ")
	if more := len(names) - shown + dropped; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func clipped(text string, limit int) string {
	text, _ = clip.Middle(text, limit)
	return text
}

// labelled puts a label before text, unless there is none.
func labelled(label, text string) string {
	if text == "" {
		return ""
	}
	return label + text
}

func joinLines(lines ...string) string { return joinWith("\n", lines) }

func joinWith(separator string, pieces []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(pieces), func(piece string) bool { return piece == "" }), separator)
}
