package hosted

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

const (
	// A running cell is visited at growing intervals. The longest bounds the delay of output and of an interrupt.
	firstWait   = 500 * time.Millisecond
	longestWait = 4 * time.Second
	uploadSize  = 8 << 20 // of a file, in one request
)

var errReset = errors.New("the sandbox was reset during the call")

// call is one of the guest's calls, which may take many requests.
type call struct {
	client.Transcript
	session *Session
	// next is the request to make next.
	next         request
	cut, dropped int64
	// backedUp says that the relay still holds data which the guest has not taken.
	backedUp bool
}

func (s *Session) newCall(first wire.Frame) *call {
	return &call{session: s, next: opening(s.prefix+rand.Text(), first)}
}

func (c *call) add(answer *reply) error {
	c.cut += int64(answer.Cut)
	c.dropped += int64(answer.Dropped)
	c.backedUp = answer.Unsent > 0
	return c.Add(answer.frames)
}

func (c *call) step(ctx, lasting context.Context, wait time.Duration) error {
	r := c.next
	r.Wait, c.next = wait.Seconds(), request{Call: r.Call}
	answer, err := c.session.exchange(ctx, lasting, r)
	if err != nil {
		return err
	}
	if answer.State == stateReset {
		return errReset
	}
	if err := c.add(answer); err != nil {
		return cloudapi.Uncertain(err)
	}
	return nil
}

// release has the session's next request cancel a call that is not done.
func (c *call) release() {
	if s := c.session; !c.Done {
		s.mu.Lock()
		s.abandoned = append(s.abandoned, c.next.Call)
		s.mu.Unlock()
	}
}

func (c *call) finish(ctx context.Context) error {
	for !c.Done {
		if err := c.step(ctx, ctx, longestWait); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) result(ctx context.Context) (*cellar.Result, error) {
	result, err := c.Result(ctx)
	if result != nil {
		result.TruncatedBytes += c.cut
		result.DroppedDisplays += int(min(c.dropped, 1<<30))
	}
	return result, err
}

func (s *Session) request(ctx context.Context, first wire.Frame) (*client.Transcript, error) {
	c := s.newCall(first)
	defer c.release()
	return &c.Transcript, c.finish(ctx)
}

// Execute implements [cellar.Instance].
func (s *Session) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	c := s.newCall(wire.Execute(wire.Protocol, execution))
	c.Output = execution.Output
	defer c.release()
	s.executing.Add(1)
	defer s.executing.Add(-1)
	timed, cancel := context.WithTimeout(ctx, execution.Timeout)
	defer cancel()
	deadline, _ := timed.Deadline()
	stdin, unread := &input{}, execution.Stdin

	// Until the code is sent, ctx can call it off. After that it must be seen to its end.
	sending := ctx
	for wait := firstWait; !c.Done; wait = min(2*wait, longestWait) {
		if !c.backedUp {
			stdin.addTo(&c.next)
		}
		share := wait / time.Duration(s.executing.Load())
		if left := time.Until(deadline); left > 0 {
			share = min(share, left)
		} else {
			<-ctx.Done() // the manager's timer, which started first
		}
		if unread != nil {
			share = 0 // the command is waiting for it
		}
		c.next.Cancel = ctx.Err() != nil
		err := c.step(sending, s.life, share)
		switch {
		case err == nil:
			sending = s.life
			if unread != nil { // not sooner: a source that breaks must stop a command that has started
				stdin, unread = readAhead(timed, unread), nil
			}
		case sending == ctx && !errors.Is(err, cloudapi.ErrUncertain):
			return nil, err
		case errors.Is(err, errReset):
			return client.CutOffByReset(), nil
		case errors.Is(s.Err(), cellar.ErrClosed):
			return &cellar.Result{Status: cellar.StatusCancelled, State: cellar.StateLost}, nil
		case s.Err() != nil:
			return &cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateLost}, nil
		default:
			return Unfinished(err), nil
		}
	}
	return c.result(ctx)
}

// WriteFile implements [cellar.Instance].
func (s *Session) WriteFile(ctx context.Context, path string, content io.Reader) error {
	c := s.newCall(wire.Ask(wire.File{Action: wire.WriteFile, Path: path}, ""))
	defer c.release()
	for more := true; more && !c.Done; {
		body := bytes.NewBuffer(c.next.body)
		size, err := body.ReadFrom(io.LimitReader(content, uploadSize))
		if err != nil {
			return err
		}
		more = size == uploadSize
		c.next.body, c.next.More, c.next.End = body.Bytes(), more, !more
		if err := c.step(ctx, ctx, time.Minute); err != nil {
			return err
		}
	}
	if err := c.finish(ctx); err != nil {
		return err
	}
	return c.FileError("write", path)
}

// ReadFile implements [cellar.Instance].
func (s *Session) ReadFile(ctx context.Context, path string) (io.ReadCloser, error) {
	d := &download{ctx: ctx, call: s.newCall(wire.Ask(wire.File{Action: wire.ReadFile, Path: path}, "")), path: path}
	d.call.Reading = true
	if d.fill(); d.err != nil && !errors.Is(d.err, io.EOF) {
		d.call.release()
		return nil, d.err
	}
	return d, nil
}

type download struct {
	ctx  context.Context
	call *call
	path string
	err  error
}

func (d *download) fill() {
	for d.err == nil && d.call.Data.Len() == 0 {
		if d.err = d.call.step(d.ctx, d.ctx, longestWait); d.call.Done {
			d.err = cmp.Or(d.call.FileError("read", d.path), io.EOF)
		}
	}
}

func (d *download) Read(p []byte) (int, error) {
	if d.fill(); d.call.Data.Len() == 0 {
		return 0, d.err
	}
	return d.call.Data.Read(p)
}

func (d *download) Close() error {
	d.call.release()
	return nil
}
