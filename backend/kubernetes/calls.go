package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
)

var errBroken = errors.New("the connection to the sandbox's pod broke during the call, which may have taken effect: try again")

// call makes a call on a live connection, and leaves a paused sandbox paused. It is never made twice.
func (s *sandbox) call(ctx context.Context, call func(*pod) error) error {
	p, err := s.connection(ctx)
	if err != nil {
		return err
	}
	return s.explain(ctx, p, call(p))
}

// explain replaces a guest's ErrLost. That means only a broken connection, but would make the manager destroy the sandbox.
func (s *sandbox) explain(ctx context.Context, p *pod, err error) error {
	if err == nil {
		p.heard.Store(time.Now().UnixNano())
		return nil
	} else if p.Err() == nil {
		return err
	}
	if _, err := s.connection(ctx); err != nil && !errors.Is(err, errPaused) {
		return err
	}
	return errBroken
}

// do makes a call that counts as use, and changes nothing that a save holds. A pause does not wait for it, so it may be made again.
func (s *sandbox) do(ctx context.Context, call func(*pod) error) error {
	defer s.use()()
	for tries := 1; ; tries++ {
		p, err := s.awake(ctx)
		if err != nil {
			return err
		}
		err = s.explain(ctx, p, call(p))
		if moved := s.paused.Load() || s.current.Load().name != p.name; !s.kept || !moved || !errors.Is(err, errBroken) || tries == maxConflicts {
			return err
		}
	}
}

// change makes a call that counts as use, and that a save waits for.
func (s *sandbox) change(ctx context.Context, call func(*pod) error) error {
	defer s.use()()
	p, leave, err := s.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return s.explain(ctx, p, call(p))
}

func (s *sandbox) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	if !execution.Background() { // a background command is not use
		defer s.use()()
	}
	p, leave, err := s.enter(ctx)
	if err != nil {
		return nil, err
	}
	leave = sync.OnceFunc(leave)
	defer leave()
	if started := execution.Started; started != nil { // and no save waits for its end
		execution.Started = func(pid int) {
			leave()
			started(pid)
		}
	}
	result, err := p.Execute(ctx, execution)
	if err == nil && result.State == cellar.StateLost && p.Err() != nil {
		s.explainBreak(ctx, p, execution, result)
	} else if err == nil && !execution.Background() {
		s.fetchNews(ctx, execution.Kernel)
	}
	return result, s.explain(ctx, p, err)
}

// explainBreak completes the result of code whose connection ended under it.
func (s *sandbox) explainBreak(ctx context.Context, broken *pod, execution cellar.Execution, result *cellar.Result) {
	next, err := s.connection(ctx)
	moved := errors.Is(err, errPaused) || next != nil && next.name != broken.name
	why, ended := errors.AsType[*ending](s.Err())
	switch {
	case ended && why.OutOfMemory:
		result.Status = cellar.StatusOutOfMemory
	case s.Err() != nil || errors.Is(context.Cause(ctx), cellar.ErrClosed): // the manager explains an end, and its own reset
	case moved && s.kept:
		s.explainMove(ctx, execution, result)
	case moved:
		*result = *client.CutOffByReset()
	default:
		if ctx.Err() != nil {
			result.Status = cellar.StatusCancelled
		}
		result.Hint = "The connection to the sandbox broke, which interrupts running code. Check how far it got before running it again."
		if result.State = cellar.StateKept; execution.Shell {
			result.State = ""
		}
	}
}

// explainMove completes the result of code whose pod has gone, in a sandbox that lives on.
func (s *sandbox) explainMove(ctx context.Context, execution cellar.Execution, result *cellar.Result) {
	r, err := s.backend.cluster.getRecord(context.WithoutCancel(ctx), s.lease, s.id)
	if err == nil && !r.paused() && !r.Kept.HasState {
		*result = *client.CutOffByReset()
		return
	}
	result.Status, result.State = cellar.StatusCancelled, cellar.StateRestored
	result.Hint = "It was stopped because the sandbox went back to saved state: variables and files are those of that save."
	if err == nil && r.Kept.Loss != nil {
		if result.Status = cellar.StatusCrashed; r.Kept.Loss.OutOfMemory {
			result.Status = cellar.StatusOutOfMemory
		}
		result.Hint = fmt.Sprintf("It was stopped because %v. The sandbox's next use goes on from its last save.", r.Kept.Loss)
	} else if err == nil && r.paused() {
		result.Hint = "It was stopped because the sandbox was paused, and a paused sandbox has no pod."
	}
	if execution.Shell {
		result.State = ""
	}
}

func (s *sandbox) Control(ctx context.Context, kernel string, action cellar.KernelAction) error {
	call := func(p *pod) error { return p.Control(ctx, kernel, action) }
	if action == cellar.KernelInterrupt || action == cellar.KernelCheckpoint {
		return s.do(ctx, call)
	}
	return s.change(ctx, call)
}

func (s *sandbox) Inspect(ctx context.Context) (runtime cellar.Runtime, err error) {
	err = s.call(ctx, func(p *pod) error {
		runtime, err = p.Inspect(ctx)
		return err
	})
	if errors.Is(err, errPaused) {
		_, latest, err := s.readLatest(ctx)
		if err != nil {
			return runtime, storeError(err)
		}
		return latest.Runtime, nil
	}
	return runtime, err
}

func (s *sandbox) Usage(ctx context.Context) (usage cellar.Usage, err error) {
	err = s.call(ctx, func(p *pod) error {
		usage, err = p.Usage(ctx)
		return err
	})
	if errors.Is(err, errPaused) {
		return usage, nil
	}
	return usage, err
}

func (s *sandbox) WriteFile(ctx context.Context, path string, content io.Reader) error {
	return s.change(ctx, func(p *pod) error { return p.WriteFile(ctx, path, content) })
}

func (s *sandbox) Signal(ctx context.Context, pid int, signal cellar.Signal) error {
	return s.do(ctx, func(p *pod) error { return p.Signal(ctx, pid, signal) })
}

func (s *sandbox) Resize(ctx context.Context, pid int, size cellar.TerminalSize) error {
	return s.do(ctx, func(p *pod) error { return p.Resize(ctx, pid, size) })
}

func (s *sandbox) Dial(ctx context.Context, port int) (conn net.Conn, err error) {
	err = s.do(ctx, func(p *pod) error {
		conn, err = p.Dial(ctx, port)
		return err
	})
	return conn, err
}

func (s *sandbox) Watch(ctx context.Context, path string, recursive bool) (id string, err error) {
	err = s.do(ctx, func(p *pod) error {
		id, err = p.Watch(ctx, path, recursive)
		return err
	})
	return id, err
}

func (s *sandbox) Changes(ctx context.Context, id string, wait time.Duration) (changes []cellar.Change, err error) {
	err = s.call(ctx, func(p *pod) error {
		changes, err = p.Changes(ctx, id, wait)
		return err
	})
	return changes, err
}

func (s *sandbox) Unwatch(ctx context.Context, id string) error {
	return s.call(ctx, func(p *pod) error { return p.Unwatch(ctx, id) })
}

// fileReader reads a sandbox's files, as use or as a peek.
type fileReader struct {
	*sandbox
	peeking bool
}

func (s *sandbox) Peek() cellar.FileReader { return fileReader{s, true} }

func (r fileReader) read(ctx context.Context, call func(*pod, cellar.FileReader) error) error {
	if r.peeking {
		return r.call(ctx, func(p *pod) error { return call(p, p.Peek()) })
	}
	return r.do(ctx, func(p *pod) error { return call(p, p) })
}

func (s *sandbox) ReadFile(ctx context.Context, path string) (io.ReadCloser, error) {
	return fileReader{s, false}.ReadFile(ctx, path)
}

func (s *sandbox) ListFiles(ctx context.Context, path string, depth int) ([]cellar.FileInfo, error) {
	return fileReader{s, false}.ListFiles(ctx, path, depth)
}

func (s *sandbox) StatFile(ctx context.Context, path string) (cellar.FileInfo, error) {
	return fileReader{s, false}.StatFile(ctx, path)
}

func (r fileReader) ReadFile(ctx context.Context, path string) (reader io.ReadCloser, err error) {
	err = r.read(ctx, func(p *pod, files cellar.FileReader) error {
		file, err := files.ReadFile(ctx, path)
		if err == nil {
			r.downloads.Add(1)
			reader = download{file, func(err error) error { return r.explain(ctx, p, err) }, sync.OnceFunc(func() { r.downloads.Add(-1) })}
		}
		return err
	})
	return reader, err
}

type download struct {
	io.ReadCloser
	explain func(error) error
	done    func()
}

func (d download) Close() error {
	d.done()
	return d.ReadCloser.Close()
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if errors.Is(err, cellar.ErrLost) {
		err = d.explain(err)
	}
	return n, err
}

func (r fileReader) ListFiles(ctx context.Context, path string, depth int) (entries []cellar.FileInfo, err error) {
	err = r.read(ctx, func(_ *pod, files cellar.FileReader) error {
		entries, err = files.ListFiles(ctx, path, depth)
		return err
	})
	return entries, err
}

func (r fileReader) StatFile(ctx context.Context, path string) (info cellar.FileInfo, err error) {
	err = r.read(ctx, func(_ *pod, files cellar.FileReader) error {
		info, err = files.StatFile(ctx, path)
		return err
	})
	return info, err
}

func (s *sandbox) MakeDir(ctx context.Context, path string) error {
	return s.change(ctx, func(p *pod) error { return p.MakeDir(ctx, path) })
}

func (s *sandbox) MoveFile(ctx context.Context, from, to string) error {
	return s.change(ctx, func(p *pod) error { return p.MoveFile(ctx, from, to) })
}

func (s *sandbox) RemoveFile(ctx context.Context, path string) error {
	return s.change(ctx, func(p *pod) error { return p.RemoveFile(ctx, path) })
}
