package kubernetes

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
)

// breaking returns a sandbox whose guest answers the check of its connection, and its
// first call with a piece of data. Then the connection breaks, and the API server is down.
func breaking(t *testing.T, beforeBreak func()) *sandbox {
	const (
		greeting = "\x00\x00\x00\x02\x07\x00\x00\x00\x00{}"
		checked  = "\x00\x00\x00\x02\x07\x00\x00\x00\x01{}"
		data     = "\x00\x00\x00\x01\x03\x00\x00\x00\x02x"
	)
	near, far := net.Pipe()
	go func() {
		_, _ = io.WriteString(far, greeting)
		for _, answer := range []string{checked, data} {
			_, _ = far.Read(make([]byte, 4096))
			_, _ = io.WriteString(far, answer)
		}
		beforeBreak()
		_ = far.Close()
	}()
	instance, err := client.Connect(t.Context(), near)
	must(t, err)
	down := standIn(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	s := (&backend{cluster: down}).newSandbox(&record{ID: "abc"}, cellar.Request{}, &pod{Instance: instance})
	t.Cleanup(s.Detach)
	return s
}

func TestAConnectionThatBreaksUnderAStoppedCellLosesNoVariables(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err := breaking(t, cancel).Execute(ctx, cellar.Execution{Kernel: "default"})
	if must(t, err); result.Status != cellar.StatusCancelled || result.State != cellar.StateKept {
		t.Errorf("got %+v", result)
	}
}

func TestAConnectionThatBreaksUnderADownloadDoesNotLoseTheSandbox(t *testing.T) {
	file, err := breaking(t, func() {}).ReadFile(t.Context(), "file")
	must(t, err)
	defer func() { must(t, file.Close()) }()
	if _, err := io.ReadAll(file); err == nil || errors.Is(err, cellar.ErrLost) {
		t.Errorf("got %v", err)
	}
}
