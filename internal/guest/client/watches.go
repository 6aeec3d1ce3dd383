package client

import (
	"context"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// Watch implements [cellar.Instance].
func (i *Instance) Watch(ctx context.Context, path string, recursive bool) (string, error) {
	var reply wire.Watched
	err := i.watch(ctx, wire.Watch{Action: "start", Path: path, Recursive: recursive}, &reply)
	return reply.ID, pathError("watch", path, err)
}

// Changes implements [cellar.Instance].
func (i *Instance) Changes(ctx context.Context, id string, wait time.Duration) ([]cellar.Change, error) {
	var reply wire.Watched
	err := i.watch(ctx, wire.Watch{Action: "read", ID: id, Seconds: wait.Seconds(), Peek: true}, &reply)
	return reply.Events, err
}

// Unwatch implements [cellar.Instance].
func (i *Instance) Unwatch(ctx context.Context, id string) error {
	return i.watch(ctx, wire.Watch{Action: "end", ID: id, Peek: true}, nil)
}

func (i *Instance) watch(ctx context.Context, request wire.Watch, reply any) error {
	if err := i.offers(cellar.FeatureWatching); err != nil {
		return err
	}
	return i.request(ctx, request, reply)
}
