package remote_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
)

func TestAFollowerThatWasDroppedSaysThatOutputMayBeMissing(t *testing.T) {
	handler := serve(t, &cellartest.Fake{}, cellar.Limits{}).Config.Handler
	var dropped atomic.Bool
	dropsOnce := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/wait") || dropped.Swap(true) {
			handler.ServeHTTP(w, r)
			return
		}
		problem, _ := json.Marshal(api.Full.Errorf("too slow"))
		_, _ = w.Write([]byte("event: " + api.EventError + "\ndata: " + string(problem) + "\n\n"))
	}))
	t.Cleanup(dropsOnce.Close)
	sandbox := open(t, manage(t, dropsOnce), "k")
	for _, wantHint := range []bool{true, false} {
		command, err := sandbox.Start(t.Context(), "true")
		must(t, err)
		result, err := command.Wait(t.Context())
		must(t, err)
		if result.Status != cellar.StatusOK || strings.Contains(result.Hint, "may be missing") != wantHint {
			t.Errorf("dropped: %v, and got %s with the hint %q", wantHint, result.Status, result.Hint)
		}
	}
}
