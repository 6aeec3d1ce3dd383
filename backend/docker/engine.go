package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/containerd/errdefs"
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
	"github.com/cellar/cellar/internal/warnings"
)

const (
	reachTimeout  = 30 * time.Second
	removeTimeout = time.Minute
	// label marks our containers.
	label = "cellar.sandbox"
	// abandonedAfter is far longer than a live host takes between making a container and starting it.
	abandonedAfter = 10 * time.Minute
)

type engine struct {
	*client.Client
	info   system.Info
	podman bool
}

func reach(ctx context.Context, host string) (*engine, error) {
	found, err := findEngine(host, usualSockets())
	if err != nil {
		return nil, err
	}
	if scheme, _, _ := strings.Cut(found.host, "://"); !slices.Contains([]string{"unix", "tcp", "npipe"}, scheme) {
		return nil, fmt.Errorf("%w: cannot use the engine's address %q: give unix://PATH or tcp://HOST:PORT; for ssh, forward the socket with `ssh -L`", cellar.ErrInvalid, found.host)
	}
	api, err := client.New(found.options()...)
	if err != nil {
		return nil, fmt.Errorf("%w: cannot use the engine at %s: %w; check DOCKER_HOST and DOCKER_CERT_PATH", cellar.ErrInvalid, found.host, err)
	}
	e := &engine{Client: api}
	if err := e.introduce(ctx); err != nil {
		return nil, errors.Join(cmp.Or(ctx.Err(), err), api.Close())
	}
	return e, nil
}

func (e *engine) introduce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	version, err := e.ServerVersion(ctx, client.ServerVersionOptions{})
	if err != nil {
		return e.unreachable(err)
	}
	e.podman = slices.ContainsFunc(version.Components, func(c system.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") })
	result, err := e.Info(ctx, client.InfoOptions{})
	if err != nil {
		return e.unreachable(err)
	}
	if e.info = result.Info; e.info.OSType != "linux" {
		return fmt.Errorf("%w: the engine at %s runs %s containers: switch it to Linux containers", cellar.ErrUnsupported, e.DaemonHost(), oneLine(e.info.OSType))
	}
	if strings.HasPrefix(e.info.DockerRootDir, "/var/snap/") {
		return fmt.Errorf("%w: the engine at %s is Docker from snap, whose AppArmor profile lets no program start under no-new-privileges: install Docker from apt or docker.com, or use the landlock back end",
			cellar.ErrUnsupported, e.DaemonHost())
	}
	return nil
}

func (e *engine) unreachable(err error) error {
	cause, fix := engineMessage(err), "start Docker or Podman's socket, or set DOCKER_HOST to an engine that runs"
	switch {
	case errors.Is(err, fs.ErrPermission) || strings.Contains(cause, "permission denied"):
		cause, fix = "permission denied", "join the socket's group, or use a rootless engine"
	case errors.Is(err, fs.ErrNotExist):
		cause = "there is no such socket"
	case errors.Is(err, context.DeadlineExceeded):
		cause = "it does not answer"
	case strings.HasPrefix(cause, "Cannot connect"):
		cause = "nothing listens there"
	}
	return fmt.Errorf("cannot reach a container engine at %s (%s): %s", e.DaemonHost(), cause, fix)
}

// failed returns the error for something that the engine could not do.
func (e *engine) failed(doing string, err error) error {
	if client.IsErrConnectionFailed(err) {
		return e.unreachable(err)
	}
	return fmt.Errorf("the engine cannot %s: %s", doing, engineMessage(err))
}

func engineMessage(err error) string {
	return oneLine(strings.TrimPrefix(err.Error(), "Error response from daemon: "))
}

// oneLine makes text from an engine or an image fit for one line of a message.
func oneLine(text string) string {
	text, _ = clip.Middle(strings.Join(strings.Fields(text), " "), 1000)
	return terminal.Line(text)
}

func (e *engine) describe() string {
	name := "Docker"
	if e.podman {
		name = "Podman"
	}
	return fmt.Sprintf("%s %s at %s", name, oneLine(e.info.ServerVersion), e.DaemonHost())
}

type runtime struct {
	name   string
	gVisor bool
}

func (e *engine) runtime(name string) (runtime, error) {
	name = cmp.Or(name, e.info.DefaultRuntime)
	listed, known := e.info.Runtimes[name]
	// A containerd shim, such as io.containerd.kata.v2, needs no entry.
	if !known && name != e.info.DefaultRuntime && !strings.HasPrefix(name, "io.containerd.") {
		return runtime{}, fmt.Errorf("%w: the engine has no runtime %q: use one of %q, or add it as docs/docker.md shows",
			cellar.ErrInvalid, name, slices.Sorted(maps.Keys(e.info.Runtimes)))
	}
	if e.podman && name != e.info.DefaultRuntime { // it would take the request and ignore it
		return runtime{}, fmt.Errorf("%w: Podman's socket cannot pick a runtime: start it with `podman --runtime %s system service`", cellar.ErrUnsupported, name)
	}
	return runtime{name, strings.Contains(name+listed.Path+listed.Type, "runsc")}, nil
}

// remove succeeds if the container is gone or going, as one removes itself when its standard input ends.
func (e *engine) remove(id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	_, err := e.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if err == nil || errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
		return nil
	}
	return e.failed("remove the container "+id, err)
}

// sweep removes the containers that do not go with a killed host: those that it
// had not started yet, and those that had installed packages.
func (e *engine) sweep(labelled string, log *warnings.Log) {
	ctx, cancel := context.WithTimeout(context.Background(), reachTimeout)
	defer cancel()
	now, err := time.Parse(time.RFC3339Nano, e.info.SystemTime) // a remote engine's clock may differ
	if err != nil {
		return
	}
	stopped, _ := e.ContainerList(ctx, client.ContainerListOptions{
		All: true, Filters: client.Filters{}.Add("label", labelled).Add("status", "created", "exited"),
	})
	for _, c := range stopped.Items {
		age := abandonedAfter
		if c.State == "exited" {
			age += prepareTimeout
		}
		// An image passes its labels on to containers that are not ours.
		if slices.Contains(c.Names, "/"+c.Labels[label]) && now.Sub(time.Unix(c.Created, 0)) >= age {
			log.Removal(e.remove(c.ID))
		}
	}
}
