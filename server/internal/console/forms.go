package console

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cellar/cellar"
)

const maxFormNames, maxFormName = 4, 100

// shownForms is the order in which the page picks a display's form. page/display.js has the same.
var shownForms = []string{
	"image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml", "text/html", "text/markdown", "text/latex", "application/json",
}

// bestForm returns the first form that the page can show and that fits, and its size.
// If there is none, it returns the forms' names with nothing under them, so that the page can say what is missing.
func bestForm(display cellar.Display, room int) (kept cellar.Display, size int) {
	for _, mimeType := range shownForms {
		form, size := display[mimeType], len(display.Text(mimeType))
		if mimeType == "application/json" && form != nil {
			encoded, _ := json.Marshal(form) // which takes far less memory than the decoded value
			form, size = json.RawMessage(encoded), len(encoded)
		}
		if size > 0 && size <= room {
			return cellar.Display{mimeType: form}, size
		}
	}
	kept = cellar.Display{}
	for _, mimeType := range slices.Sorted(maps.Keys(display)) {
		if mimeType != "text/plain" && len(mimeType) <= maxFormName && len(kept) < maxFormNames {
			kept[mimeType], size = nil, size+len(mimeType)
		}
	}
	return kept, size
}
