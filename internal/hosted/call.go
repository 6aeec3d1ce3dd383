package hosted

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

const (
	// longestRun leaves a reply time to come within the 300 s that a service gives one program.
	longestRun = 280 * time.Second
	uploadSize = 8 << 20 // in one request
	maxInput   = 32 << 20
)

var errReset = errors.New("the sandbox was reset during the call")

// call is one of the guest's calls, which may take many requests.
type call struct {
	client.Transcript
	session *Session
	// next is the request to make next.
	next         request
	cut, dropped int64
}

func (s *Session) newCall(first wire.Frame) *call {
	return &call{session: s, next: opening(s.prefix+rand.Text(), first)}
}

func (c *call) add(answer *reply) error {
	c.cut += int64(answer.Cut)
	c.dropped += int64(answer.Dropped)
	return c.Add(answer.frames)
}

func (c *call) step(ctx, lasting context.Context) error {
	r := c.next
	c.next = request{Call: r.Call}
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
		if err := c.step(ctx, ctx); err != nil {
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

// Execute implements [cellar.Instance]. Nothing reaches code that is running, so the guest stops it at its deadline.
func (s *Session) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	c := s.newCall(wire.Execute(wire.Protocol, execution))
	c.Output = execution.Output
	defer c.release()
	limited, cancel := context.WithTimeout(ctx, min(cmp.Or(execution.Timeout, longestRun), longestRun))
	defer cancel()
	if execution.Stdin != nil {
		input, err := readInput(ctx, execution.Stdin)
		if err != nil {
			return nil, err
		}
		c.next.body = append(c.next.body, input...)
	}
	c.next.End = true
	c.next.deadline, _ = limited.Deadline()

	// Until the code is sent, ctx can call it off. After that it must be seen to its end.
	err := c.step(ctx, s.life)
	switch {
	case err == nil && !c.Done:
		return Unfinished(errNoReply), nil
	case err == nil:
		return c.conclude(ctx, execution)
	case !errors.Is(err, cloudapi.ErrUncertain):
		return nil, err
	case errors.Is(s.Err(), cellar.ErrClosed):
		return &cellar.Result{Status: cellar.StatusCancelled, State: cellar.StateLost}, nil
	case s.Err() != nil:
		return &cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateLost}, nil
	}
	return Unfinished(err), nil
}

func (c *call) conclude(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	result, err := c.result(ctx)
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok && refusal.Errno == "ENOSYS" {
		return nil, fmt.Errorf(`%w: the service does not offer "shell", as it lets code start no process (%s): do it in Python`, cellar.ErrUnsupported, refusal.Error())
	}
	if err == nil && result.Status == cellar.StatusCancelled && ctx.Err() == nil {
		result.Status = cellar.StatusTimeout
		if execution.Timeout > longestRun {
			result.Hint = fmt.Sprintf("The service lets code run for %v at a time. Split the work into several cells.", longestRun)
		}
	}
	return result, err
}

// readInput reads all of a command's input, which goes with the command. A reader that waits does not outlast ctx.
func readInput(ctx context.Context, source io.Reader) ([]byte, error) {
	var input []byte
	read := make(chan error, 1)
	go func() {
		var err error
		if input, err = io.ReadAll(io.LimitReader(source, maxInput+1)); len(input) > maxInput {
			err = fmt.Errorf("%w: a command takes %d MiB of input here: write it to a file first", cellar.ErrTooLarge, maxInput>>20)
		}
		read <- err
	}()
	select {
	case err := <-read:
		return input, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// WriteFile implements [cellar.Instance].
func (s *Session) WriteFile(ctx context.Context, path string, content io.Reader) error {
	c := s.newCall(wire.Ask(wire.File{Action: wire.WriteFile, Path: path}, ""))
	defer c.release()
	for !c.Done {
		body := bytes.NewBuffer(c.next.body)
		size, err := body.ReadFrom(io.LimitReader(content, uploadSize))
		if err != nil {
			return err
		}
		c.next.body, c.next.End = body.Bytes(), size < uploadSize
		if err := c.step(ctx, ctx); err != nil {
			return err
		}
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
		if d.err = d.call.step(d.ctx, d.ctx); d.call.Done {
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
