package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	guestclient "github.com/cellar/cellar/internal/guest/client"
)

// startTimeout bounds the start of a container, with its imports.
const startTimeout = 5 * time.Minute

// sandbox is one container, with the supervisor on its standard input and output.
type sandbox struct {
	*guestclient.Instance
	backend *backend
	// name is ours to choose, so that a container can be removed even if the engine's answer never came.
	name    string
	closing sync.Once
}

func newName() string { return "cellar-" + strings.ToLower(rand.Text()[:16]) }

// start runs a container whose guest has not been configured.
func (b *backend) start(ctx context.Context, p plan) (*sandbox, error) {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return nil, fmt.Errorf("%w: the back end is closed", cellar.ErrClosed)
	}
	b.pending.Add(1)
	b.mu.Unlock()

	s := &sandbox{backend: b, name: newName()}
	limited, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf("the container did not start within %v: check the engine's load, and what is preloaded", startTimeout))
	defer cancel()
	if err := s.start(limited, p); err != nil {
		_ = s.Close(ctx)
		return nil, cmp.Or(ctx.Err(), context.Cause(limited), err)
	}
	return s, nil
}

func (s *sandbox) start(ctx context.Context, p plan) error {
	engine := s.backend.engine
	p.config.Labels = map[string]string{label: s.name}
	// The engine goes on with a cancelled request, and could then make the container after it was removed.
	uncancelled, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	if _, err := engine.ContainerCreate(uncancelled, client.ContainerCreateOptions{Name: s.name, Config: &p.config, HostConfig: &p.host}); err != nil {
		return engine.failed("make a container", err)
	}
	startFailed := func(err error) error {
		if explained := p.bootstrap.Explain(err.Error()); errors.Is(explained, cellar.ErrInvalid) {
			return explained
		}
		return engine.failed("start a container", err)
	}
	attached, err := engine.ContainerAttach(ctx, s.name, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return startFailed(err) // Podman sets the container up at this point
	}
	var log boot.Log
	stream := newStream(attached.HijackedResponse, &log)
	if _, err := engine.ContainerStart(uncancelled, s.name, client.ContainerStartOptions{}); err != nil {
		_ = stream.Close()
		return startFailed(err)
	}
	if s.Instance, err = p.bootstrap.Connect(ctx, stream, &log); err == nil {
		s.backend.log.LeftOut(s.LeftOut())
	}
	return err
}

// Close does not wait for the engine. Closing the back end does.
func (s *sandbox) Close(context.Context) error {
	s.closing.Do(func() {
		if s.Instance != nil {
			s.Detach()
		}
		go func() {
			defer s.backend.pending.Done()
			s.backend.log.Removal(s.backend.engine.remove(s.name))
		}()
	})
	return nil
}

// stream is a container's standard input and output.
type stream struct {
	*io.PipeReader
	attached client.HijackedResponse
}

func newStream(attached client.HijackedResponse, stderr io.Writer) stream {
	reader, stdout := io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(stdout, stderr, attached.Reader)
		_ = stdout.CloseWithError(err)
	}()
	return stream{reader, attached}
}

func (s stream) Write(p []byte) (int, error) { return s.attached.Conn.Write(p) }

func (s stream) Close() error { return errors.Join(s.attached.Conn.Close(), s.PipeReader.Close()) }
