package cellar

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/cellar/cellar/internal/text/clip"
)

const (
	// listenTimeout is how long a server has to open its port.
	listenTimeout = time.Minute
	listenPoll    = 25 * time.Millisecond
	// serverOutput is how much of what a failed server printed goes into the error.
	serverOutput = 4000
)

func (s *Sandbox) checkPort(port int) error {
	if port < 1 || port > 65535 {
		return errorf(ErrInvalid, "there is no port %d: give one from 1 to 65535", port)
	}
	return s.manager.capabilities.require(FeaturePorts)
}

// Dial connects to a TCP port on the sandbox's loopback, and resumes the sandbox
// if it is paused. If nothing listens there, it returns ErrPortClosed. The context
// bounds only the connecting. The connection has a method CloseWrite, and counts as
// use until it is closed. A sandbox has at most 256 open at once.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if err := s.checkPort(port); err != nil {
		return nil, err
	}
	_, leave, err := s.enter(ctx)
	if err != nil {
		return nil, err
	}
	c := &connection{sandbox: s}
	if err := s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) (err error) {
		c.Conn, err = instance.Dial(ctx, port)
		return err
	}); err != nil {
		leave()
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	// Most connections are too short to need it.
	keepAlive := time.AfterFunc(s.Info().Limits.TTL/3, func() { s.manager.keeper.keepAlive(life, s) })
	c.life, c.end = life, sync.OnceFunc(func() {
		keepAlive.Stop()
		end()
		leave()
	})
	return c, nil
}

// connection is a back end's, held open as use of its sandbox.
type connection struct {
	net.Conn
	sandbox *Sandbox
	life    context.Context
	end     func()
}

func (c *connection) Write(data []byte) (int, error) {
	s := c.sandbox
	// A frozen server would never read it.
	if _, err := s.whenRunning(c.life, true, func() error { s.noteChange(); return nil }); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

func (c *connection) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return unsupported("close half of a connection")
}

func (c *connection) Close() error {
	c.end()
	return c.Conn.Close()
}

// StartServer is [Sandbox.Start] that returns once the port takes connections. If
// the command fails first, or a minute passes, the command is killed and the error,
// an ErrPortClosed, quotes its output. A port that is already taken is ErrInvalid.
func (s *Sandbox) StartServer(ctx context.Context, command string, port int, options ...Option) (*Process, error) {
	if err := s.probe(ctx, port); err == nil {
		return nil, errorf(ErrInvalid, "something already listens on port %d in the sandbox: stop it, or use another port", port)
	} else if !errors.Is(err, ErrPortClosed) {
		return nil, err
	}
	p, err := s.Start(ctx, command, options...)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(listenTimeout); ; time.Sleep(listenPoll) {
		failed := p.failed()
		if err = s.probe(ctx, port); err == nil {
			return p, nil
		}
		if !errors.Is(err, ErrPortClosed) {
			p.Kill()
			return nil, err
		}
		if failed || time.Now().After(deadline) {
			return nil, p.neverListened(ctx, port, failed)
		}
	}
}

func (s *Sandbox) probe(ctx context.Context, port int) error {
	conn, err := s.Dial(ctx, port)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// failed is false for a command that ended well, which may have left a daemon.
func (p *Process) failed() bool {
	select {
	case <-p.done:
		return p.err != nil || p.result.Status != StatusOK
	default:
		return false
	}
}

func (p *Process) neverListened(ctx context.Context, port int, failed bool) error {
	p.Kill()
	result, err := p.Wait(ctx)
	if err != nil {
		return err
	}
	output, _ := clip.Middle(strings.TrimSpace(result.Stdout+result.Stderr), serverOutput)
	if failed {
		return errorf(ErrPortClosed, "the command failed before it listened on port %d. Its output:\n%s", port, output)
	}
	return errorf(ErrPortClosed, "the command did not listen on port %d within %v, and was stopped: check which port it uses. Its output:\n%s", port, listenTimeout, output)
}
