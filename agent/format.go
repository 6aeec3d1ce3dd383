package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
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
	maxListed     = 50 // names in one list
)

// FormatResult returns what a model should read of a result, in at most 16 KiB.
// Long output keeps its head and tail, the hint is kept whole, and images are
// named, never encoded. Artifacts that were saved from the result are listed.
func FormatResult(result *cellar.Result, saved ...Artifact) string {
	ending := joinLines(describeStatus(result), labelled("Hint: ", clipped(result.Hint, maxHintText)))
	sections := []string{
		result.Stdout,
		labelled("[stderr]\n", result.Stderr),
		describeDisplays(result),
		describeException(result.Error),
		describeFiles(result, saved),
	}
	for i, section := range sections {
		sections[i] = strings.TrimRight(withoutDataURLs(strings.ToValidUTF8(section, "\ufffd")), "\n")
	}
	share(sections, maxResultText-len(ending)-len(sections))
	text := joinLines(append(sections, ending)...)
	if strings.TrimSpace(text) == "" {
		return "(no output)"
	}
	return text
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

func describeDisplays(result *cellar.Result) string {
	// Text repeats one of the displays, with its middle cut if it was long.
	head, _, wasCut := strings.Cut(result.Text, "\n[... ")
	value := result.Text
	var lines []string
	for _, display := range result.Displays {
		if plain := display.Text("text/plain"); plain == result.Text || wasCut && strings.HasPrefix(plain, head) {
			value = ""
		}
		lines = append(lines, describeDisplay(display))
	}
	return joinLines(append(lines, value)...)
}

func describeDisplay(display cellar.Display) string {
	plain := display.Text("text/plain")
	types := slices.Sorted(maps.Keys(display))
	for _, mimeType := range types {
		if strings.HasPrefix(mimeType, "image/") || mimeType == "application/pdf" {
			// The plain form of an image may be the repr of its bytes.
			return fmt.Sprintf("[displayed %s%s]", clipped(mimeType, 64), labelled(": ", clipped(plain, 160)))
		}
	}
	if plain != "" && !isBareRepr(plain) {
		return plain
	}
	if rich := cmp.Or(display.Text("text/markdown"), display.Text("text/latex"), display.Text("text/html")); rich != "" {
		return rich
	}
	if value, ok := display["application/json"]; ok {
		if encoded, err := json.Marshal(value); err == nil {
			return string(encoded)
		}
	}
	if plain != "" || len(types) == 0 || slices.Equal(types, []string{"text/plain"}) {
		return plain
	}
	return "[displayed " + strings.Join(types, ", ") + "]"
}

// isBareRepr recognises text such as "<Report object at 0x7f00>", which says nothing.
func isBareRepr(text string) bool {
	return strings.HasPrefix(text, "<") && (strings.HasSuffix(text, " object>") || strings.Contains(text, " at 0x"))
}

func describeFiles(result *cellar.Result, saved []Artifact) string {
	var artifacts, files []string
	for _, artifact := range saved {
		artifacts = append(artifacts, artifact.reference())
	}
	for _, file := range result.Files {
		if !slices.ContainsFunc(saved, func(artifact Artifact) bool { return artifact.Name == file.Path }) {
			files = append(files, nameAndSize(file.Path, file.Size))
		}
	}
	return joinLines(labelled("Files written: ", list(files, result.DroppedFiles)), labelled("Saved for the user: ", list(artifacts, 0)))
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
func list(names []string, dropped int) string {
	shown := min(len(names), maxListed)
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
