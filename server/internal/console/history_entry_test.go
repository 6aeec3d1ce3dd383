package console

import (
	"slices"
	"strconv"
	"testing"

	"github.com/cellar/cellar"
)

func TestAnEntryFollowsUpdatesAndClears(t *testing.T) {
	e := newEntry(t.Context(), cellar.Call{})
	show := func(text, id string, update bool) {
		e.add(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"text/plain": text}, DisplayID: id, Update: update})
	}
	show("cleared", "bar", false)
	e.add(cellar.Output{Kind: cellar.OutputClear})
	show("0", "bar", false)
	show("other", "", false)
	for i := range 101 {
		show(strconv.Itoa(i), "bar", true)
	}
	var texts []string
	for _, output := range e.view().Outputs {
		texts = append(texts, output.Display.Text("text/plain"))
	}
	if !slices.Equal(texts, []string{"100", "other"}) || e.displaySize != len("100other") || e.droppedDisplays != 0 {
		t.Errorf("kept %q in %d bytes, and dropped %d", texts, e.displaySize, e.droppedDisplays)
	}
}

func TestTextLeavesRoomForDisplays(t *testing.T) {
	e := newEntry(t.Context(), cellar.Call{})
	for range 100 {
		e.add(cellar.Output{Kind: cellar.OutputStderr, Text: "bar"})
		e.add(cellar.Output{Kind: cellar.OutputStdout, Text: "step"})
	}
	e.add(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"image/png": "chart"}})
	if outputs := e.view().Outputs; len(outputs) != maxEntryPieces+1 || outputs[maxEntryPieces].Display.Text("image/png") != "chart" {
		t.Errorf("kept %v", outputs)
	}
}
