package forked

import (
	"context"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
)

// What a template is asked for. Each request comes with a socket.
const (
	askForFork = 0
	askForBase = 1
)

// Save first has the template copy its own memory, once. Images then refer to
// those pages, and the store holds them once for all the template's sandboxes.
func (s *sandbox) Save(ctx context.Context, parts cellar.PartWriter) (cellar.Saved, error) {
	t := s.template
	t.writingBase.Do(func() { t.backend.background.Go(t.writeBase) })
	select {
	case <-t.baseWritten:
		return s.Instance.Save(ctx, client.TemplateParts{PartWriter: parts, Names: t.baseParts})
	case <-ctx.Done():
		return cellar.Saved{}, ctx.Err()
	}
}

// writeBase may fail, which only makes images larger.
func (t *template) writeBase() {
	defer close(t.baseWritten)
	ours, theirs, err := SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(t.backend.life, forkTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = ours.Close() })
	_, _, err = t.forks.WriteMsgUnix([]byte{askForBase}, Rights(theirs), nil)
	_ = theirs.Close()
	if err == nil {
		names, _ := io.ReadAll(io.LimitReader(ours, 1<<20)) // the writer's end closes it
		t.baseParts = strings.Fields(string(names))
	}
}
