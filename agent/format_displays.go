package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"

	"github.com/cellar/cellar"
)

// describeOutput returns stdout and the displays in the order they came. The
// last piece holds the displays that came after all of stdout, and may be empty.
func describeOutput(result *cellar.Result, unseen func(int) bool) (pieces []string, lostCharts string) {
	// Text repeats one of the displays, with its middle cut if it was long.
	head, _, wasCut := strings.Cut(result.Text, "\n[... ")
	value := result.Text
	var shown []string
	printed, lost := 0, 0
	printTo := func(end int) {
		if end = min(end, len(result.Stdout)); end > printed {
			pieces = append(pieces, joinLines(shown...), readable(result.Stdout[printed:end]))
			shown, printed = nil, end
		}
	}
	for i, display := range result.Displays {
		if plain := display.Text("text/plain"); plain == result.Text || wasCut && strings.HasPrefix(plain, head) {
			value = ""
		}
		if i < len(result.DisplayOffsets) {
			printTo(result.DisplayOffsets[i])
		} else {
			printTo(len(result.Stdout))
		}
		text, isChart := describeDisplay(display)
		if isChart && unseen(i) {
			text, lost = strings.Replace(text, "[displayed", "[not delivered:", 1), lost+1
		}
		shown = append(shown, readable(text))
	}
	printTo(len(result.Stdout))
	if lost > 0 {
		lostCharts = "[A chart that was not delivered reached neither you nor the user: do not refer to it. Print its figures, or give it in another form.]"
	}
	return append(pieces, joinLines(append(shown, readable(value))...)), lostCharts
}

func describeDisplay(display cellar.Display) (text string, isChart bool) {
	plain := display.Text("text/plain")
	types := slices.Sorted(maps.Keys(display))
	for _, mimeType := range types {
		if strings.HasPrefix(mimeType, "image/") || mimeType == "application/pdf" {
			// The plain form of an image may be the repr of its bytes.
			return fmt.Sprintf("[displayed %s%s]", clipped(mimeType, 64), labelled(": ", clipped(plain, 160))), true
		}
	}
	if library := chartLibrary(display, types); library != "" {
		return "[displayed an interactive " + library + " chart]", true
	}
	if plain != "" && !isBareRepr(plain) {
		return plain, false
	}
	if rich := cmp.Or(display.Text("text/markdown"), display.Text("text/latex"), withoutCode(display.Text("text/html"))); rich != "" {
		return rich, false
	}
	if value, ok := display["application/json"]; ok {
		if encoded, err := json.Marshal(value); err == nil {
			return string(encoded), false
		}
	}
	if plain != "" || len(types) == 0 || slices.Equal(types, []string{"text/plain"}) {
		return plain, false
	}
	return "[displayed " + strings.Join(types, ", ") + "]", false
}

// withoutCode reduces a page that has styles or scripts to its text, since they would crowd that out.
func withoutCode(page string) string {
	if !strings.Contains(page, "<style") && !strings.Contains(page, "<script") {
		return page
	}
	var lines, words []string
	tokens, isCode := html.NewTokenizer(strings.NewReader(page+"<br>")), false
	for kind := tokens.Next(); kind != html.ErrorToken; kind = tokens.Next() {
		switch token := tokens.Token(); {
		case kind == html.TextToken && !isCode:
			words = append(words, strings.Fields(token.Data)...)
		case token.DataAtom == atom.Style, token.DataAtom == atom.Script:
			isCode = kind == html.StartTagToken
		case kind == html.EndTagToken && (token.DataAtom == atom.Td || token.DataAtom == atom.Th):
			words = append(words, "|")
		case len(words) > 0 && slices.Contains(lineBreaks, token.DataAtom):
			lines, words = append(lines, strings.Join(words, " ")), nil
		}
	}
	return strings.Join(lines, "\n")
}

var lineBreaks = []atom.Atom{atom.Br, atom.P, atom.Div, atom.Tr, atom.Li, atom.H1, atom.H2, atom.H3, atom.Pre}

// chartLibrary names what drew a chart that only a browser can show. Its script would tell a model nothing.
func chartLibrary(display cellar.Display, types []string) string {
	page := display.Text("text/html")
	for _, library := range []struct{ name, mimeType, script string }{
		{"Plotly", "application/vnd.plotly", "Plotly.newPlot"},
		{"Vega", "application/vnd.vega", "vegaEmbed"},
		{"Bokeh", "application/vnd.bokehjs_exec", "Bokeh.embed"},
	} {
		if slices.ContainsFunc(types, func(mimeType string) bool { return strings.HasPrefix(mimeType, library.mimeType) }) ||
			strings.Contains(page, "<script") && strings.Contains(page, library.script) {
			return library.name
		}
	}
	return ""
}

// isBareRepr recognises text such as "<Report object at 0x7f00>", which says nothing.
func isBareRepr(text string) bool {
	return strings.HasPrefix(text, "<") && (strings.HasSuffix(text, " object>") || strings.Contains(text, " at 0x"))
}

// unsaved returns the question for [FormatResultUnseen] where a chart gets to the user only as an artifact.
func unsaved(result *cellar.Result, saved []Artifact) func(int) bool {
	charts := 0 // they are saved in order, so those past this many were not
	for _, artifact := range saved {
		if strings.HasPrefix(artifact.Name, "chart-") {
			charts++
		}
	}
	return func(display int) bool {
		if len(chartsOf(&cellar.Result{Displays: result.Displays[display : display+1]})) == 0 {
			return true
		}
		charts--
		return charts < 0
	}
}
