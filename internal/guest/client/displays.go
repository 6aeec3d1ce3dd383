package client

import (
	"bytes"
	"cmp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/python/bundle"
)

const maxForms = 64 // in one display

// These keys of a bundle are instructions from kernel/display.py, and not forms.
const (
	idKey     = "cellar/id"
	updateKey = "cellar/update" // holds the id of the displays to replace
	clearKey  = "cellar/clear"  // "now", or "wait" for just before the next output
)

func (t *Transcript) pass(output cellar.Output) {
	if t.clearNext && !output.Update {
		t.clear()
	}
	t.Output(output)
}

func (t *Transcript) clear() {
	t.clearNext, t.skipped = false, 0
	t.Output(cellar.Output{Kind: cellar.OutputClear})
}

func (t *Transcript) passDisplay(kind cellar.OutputKind, payload []byte) {
	if text, ok := between(payload, `{"text/plain":"`, `"}`); ok && !bytes.ContainsFunc(text, needsDecoding) {
		t.pass(cellar.Output{Kind: kind, Display: cellar.Display{"text/plain": string(text)}})
		return
	}
	var forms bundle.Forms
	if wire.DecodeBounded(payload, &forms, 1, maxForms) != nil {
		return
	}
	display := cellar.Display(forms.Display())
	id, updated, when := display.Text(idKey), display.Text(updateKey), display.Text(clearKey)
	delete(display, idKey)
	delete(display, updateKey)
	switch {
	case when == "wait":
		t.clearNext = true
	case when != "":
		t.clear()
	case len(display) > 0:
		t.pass(cellar.Output{Kind: kind, Display: display, DisplayID: cmp.Or(updated, id), Update: updated != ""})
	}
}

func needsDecoding(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }
