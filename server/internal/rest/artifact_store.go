package rest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"syscall"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

var errStoreFailed = errors.New("the artifact store failed: the server's log says why")

// loggingStore logs a store's own failures in place of passing them on, as they name the operator's folders or buckets.
type loggingStore struct {
	store  agent.ArtifactStore
	logger *slog.Logger
}

func (d loggingStore) Save(ctx context.Context, key, name string, content io.Reader) (agent.Artifact, error) {
	artifact, err := d.store.Save(ctx, key, name, content)
	return artifact, d.hide(ctx, err)
}

func (d loggingStore) Open(ctx context.Context, key, name string, version int) (io.ReadCloser, error) {
	content, err := d.store.Open(ctx, key, name, version)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fs.ErrNotExist
	}
	return content, d.hide(ctx, err)
}

func (d loggingStore) List(ctx context.Context, key string) ([]agent.Artifact, error) {
	artifacts, err := d.store.List(ctx, key)
	return artifacts, d.hide(ctx, err)
}

func (d loggingStore) Delete(ctx context.Context, key, name string) error {
	err := d.store.Delete(ctx, key, name)
	if errors.Is(err, fs.ErrNotExist) {
		return fs.ErrNotExist
	}
	return d.hide(ctx, err)
}

func (d loggingStore) hide(ctx context.Context, err error) error {
	switch {
	case err == nil, errors.Is(err, cellar.ErrInvalid), errors.Is(err, cellar.ErrTooLarge):
		return err
	case errors.Is(err, syscall.ENOSPC):
		d.logger.LogAttrs(ctx, slog.LevelWarn, cellar.ErrServerFull.Error(), slog.String("resource", "disk"), slog.Any("error", err))
		return fmt.Errorf("%w: its disk has no room for artifacts", cellar.ErrServerFull)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	d.logger.LogAttrs(ctx, slog.LevelError, "artifact store failed", slog.Any("error", err))
	return errStoreFailed
}
