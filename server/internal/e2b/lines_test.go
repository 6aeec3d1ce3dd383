package e2b

import (
	"slices"
	"testing"

	"github.com/cellar/cellar"
)

func TestAClearSendsNothingAndAnUpdateIsAResult(t *testing.T) {
	var sent []any
	lines := lineGatherer{send: func(output cellar.Output) { sent = append(sent, eventOf(output)["text"]) }}
	lines.add(cellar.Output{Kind: cellar.OutputStdout, Text: "before\n"})
	lines.add(cellar.Output{Kind: cellar.OutputClear})
	lines.add(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"text/plain": "new"}, DisplayID: "a", Update: true})
	if lines.flush(); !slices.Equal(sent, []any{"before\n", "new"}) {
		t.Errorf("sent %q", sent)
	}
}
