package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// prepareTimeout bounds the pull or build of one environment's image, with its packages.
const prepareTimeout = time.Hour

// prepared is an environment whose Image is the id of an image that has its packages.
type prepared struct {
	cellar.Environment
	volumes []string
	// freeMnt says that the image has nothing in /mnt, where a link to the workspace can then go.
	freeMnt bool
}

func (b *backend) prepare(ctx context.Context, wanted cellar.Environment) (prepared, error) {
	if err := boot.CheckEnvironment(wanted); err != nil {
		return prepared{}, err
	}
	requirements, err := pyenv.Normalize(wanted.Packages)
	if err != nil {
		return prepared{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, prepareTimeout,
		fmt.Errorf("the image was not ready within %v: pull or build it with the docker command, and name it with Environment.Image", prepareTimeout))
	defer cancel()

	var ready prepared
	switch {
	case wanted.Image != "" && wanted.Dockerfile != "":
		err = fmt.Errorf("%w: both an image and a Dockerfile are given: choose one", cellar.ErrInvalid)
	case wanted.Dockerfile != "":
		ready, err = b.built(ctx, wanted)
	default:
		ready, err = b.pulled(ctx, wanted)
	}
	if err == nil && len(requirements) > 0 {
		ready, err = b.withPackages(ctx, ready, requirements)
	} else if err == nil && wanted.Dockerfile != "" {
		ready, err = b.withIPython(ctx, ready), ctx.Err()
	}
	if err != nil {
		return prepared{}, cmp.Or(context.Cause(ctx), err)
	}
	ready.freeMnt = b.isEmpty(ctx, ready, path.Dir(boot.DataPath))
	return ready, nil
}

// isEmpty reports whether an image surely has nothing in a folder. It looks through a container that never starts.
func (b *backend) isEmpty(ctx context.Context, image prepared, folder string) bool {
	name := newName()
	config := &container.Config{Image: image.Image, Entrypoint: []string{"none"}, Labels: map[string]string{label: name}}
	defer func() { b.log.Removal(b.engine.remove(name)) }()
	if _, err := b.engine.ContainerCreate(ctx, client.ContainerCreateOptions{Name: name, Config: config}); err != nil {
		return false
	}
	copied, err := b.engine.CopyFromContainer(ctx, name, client.CopyFromContainerOptions{SourcePath: folder})
	if err != nil {
		return errdefs.IsNotFound(err)
	}
	defer func() { _ = copied.Content.Close() }()
	archive := tar.NewReader(copied.Content)
	if first, err := archive.Next(); err != nil || first.Typeflag != tar.TypeDir {
		return false
	}
	_, err = archive.Next()
	return errors.Is(err, io.EOF)
}

// ensure puts the named image in an environment, after calling obtain if the engine lacks it.
func (b *backend) ensure(ctx context.Context, environment cellar.Environment, name string, obtain func() error) (prepared, error) {
	found, err := b.engine.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		if err := obtain(); err != nil {
			return prepared{}, err
		}
		found, err = b.engine.ImageInspect(ctx, name)
	}
	if err != nil {
		return prepared{}, b.engine.failed("read the image "+name, err)
	}
	environment.Image = found.ID
	ready := prepared{Environment: environment}
	if found.Config != nil {
		for volume := range found.Config.Volumes { // an engine takes "/data/" for "/data" only in some places
			ready.volumes = append(ready.volumes, path.Join("/", volume))
		}
	}
	return ready, nil
}

func (b *backend) pulled(ctx context.Context, wanted cellar.Environment) (prepared, error) {
	name := cmp.Or(wanted.Image, DefaultImage)
	if _, err := reference.ParseAnyReference(name); err != nil {
		return prepared{}, fmt.Errorf("%w: %.200q does not name an image: give one such as python:3.13-slim", cellar.ErrInvalid, name)
	}
	return b.ensure(ctx, wanted, name, func() error {
		if err := b.pull(ctx, name); err != nil {
			return fmt.Errorf("cannot pull %s (%s): check the name; if it needs a login, pull it with `docker pull` first", name, engineMessage(err))
		}
		return nil
	})
}

func (b *backend) pull(ctx context.Context, name string) error {
	_, _ = fmt.Fprintf(b.progress, "Pulling %s\n", name)
	response, err := b.engine.ImagePull(ctx, name, client.ImagePullOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = response.Close() }()
	progress := pullProgress{out: b.progress, states: map[string]string{}, last: time.Now()}
	for message, err := range response.JSONMessages(ctx) {
		if err != nil {
			return err
		}
		if message.Error != nil {
			return message.Error
		}
		progress.show(message)
	}
	return nil
}

// pullProgress prints a line when a layer changes state, and at most one a second in between.
type pullProgress struct {
	out    io.Writer
	states map[string]string
	last   time.Time
}

func (p *pullProgress) show(message jsonstream.Message) {
	if message.Status == "" || p.states[message.ID] == message.Status && time.Since(p.last) < time.Second {
		return
	}
	p.states[message.ID], p.last = message.Status, time.Now()
	line := message.ID + " " + message.Status
	if done := message.Progress; done != nil && done.Total > 0 {
		line += fmt.Sprintf(" %d%% of %s", 100*done.Current/done.Total, bytesize.Format(done.Total))
	}
	_, _ = fmt.Fprintln(p.out, " ", oneLine(line))
}
