package vm

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/terminal"
)

// openImage reads an archive, or pulls an image unless the cache has one of that name.
func (b *backend) openImage(ctx context.Context, reference string) (v1.Image, error) {
	reference = cmp.Or(reference, DefaultImage)
	if stem, tag, found := strings.Cut(reference+":", ".tar:"); found {
		return openArchive(stem+".tar", strings.TrimSuffix(tag, ":"))
	}
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, fmt.Errorf("%w: %.200q is not an image: give a name like python:3.13-slim, or an archive as FILE.tar", cellar.ErrInvalid, reference)
	}
	folder, err := b.cache.ensure(ctx, "image", parsed.Name(), func(draft string) error {
		_, _ = fmt.Fprintln(b.progress, "Pulling", parsed.Name())
		image, err := remote.Image(parsed, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
			remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
		if err == nil {
			err = tarball.WriteToFile(filepath.Join(draft, "image.tar"), parsed, image)
		}
		if err != nil {
			return fmt.Errorf("cannot pull %s: %.500s; check its name and the network, sign in with `docker login`, or give an archive from `docker save`",
				parsed.Name(), terminal.Line(err.Error()))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return openArchive(filepath.Join(folder, "image.tar"), "")
}

func openArchive(path, tag string) (v1.Image, error) {
	var picked *name.Tag
	if tag != "" {
		parsed, err := name.NewTag(tag)
		if err != nil {
			return nil, fmt.Errorf("%w: %.200q is not an image's tag: write FILE.tar:NAME:TAG", cellar.ErrInvalid, tag)
		}
		picked = &parsed
	}
	image, err := tarball.ImageFromPath(path, picked)
	if err != nil {
		return nil, fmt.Errorf("%w: cannot read an image from %s: %.300s; make the file with `docker save`, and name one of several as FILE.tar:NAME:TAG",
			cellar.ErrInvalid, path, terminal.Line(err.Error()))
	}
	return image, nil
}
