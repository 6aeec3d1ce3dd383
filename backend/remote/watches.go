package remote

import (
	"context"
	"net/http"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func (i *instance) Watch(ctx context.Context, path string, recursive bool) (string, error) {
	var watch api.Watch
	err := i.call(ctx, http.MethodPost, "/watches", api.WatchRequest{Path: path, Recursive: recursive}, &watch)
	return watch.ID, err
}

func (i *instance) Changes(ctx context.Context, id string, wait time.Duration) ([]cellar.Change, error) {
	var list api.ChangeList
	err := i.call(ctx, http.MethodPost, "/watches/"+id+"/changes", api.ChangesRequest{WaitSeconds: wait.Seconds()}, &list)
	return list.Changes, err
}

func (i *instance) Unwatch(ctx context.Context, id string) error {
	return i.call(ctx, http.MethodDelete, "/watches/"+id, nil, nil)
}
