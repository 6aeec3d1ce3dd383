package cellar_test

import (
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestTextAndDisplaysThatNoBackEndReservedAreCounted(t *testing.T) {
	r := newRig(t, cellar.Config{})
	large := strings.Repeat("x", 512<<10)
	answer := func(room int64, result cellar.Result) *cellar.Result {
		return r.answer(result, cellar.WithReserve(func(size int64) bool {
			room -= size
			return room >= 0
		}))
	}
	printed, shown := cellar.Result{Stdout: "first" + large + "last"}, cellar.Result{Displays: []cellar.Display{{"image/png": large}}}
	wantEqual(t, "the text, with room", answer(4<<20, printed).Stdout, printed.Stdout)
	wantEqual(t, "the displays, with room", len(answer(4<<20, shown).Displays), 1)

	cut := answer(100<<10, printed)
	wantParts(t, cut.Stdout+cut.Hint, "first", "bytes cut", "last", "server's memory")
	wantEqual(t, "whether the text is short", len(cut.Stdout) <= 16<<10, true)
	wantEqual(t, "the dropped displays", answer(100<<10, shown).DroppedDisplays, 1)
}
