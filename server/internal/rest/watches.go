package rest

import (
	"cmp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const maxWatchWaitSeconds = 60

func startWatch(x *exchange, sandbox *cellar.Sandbox, request api.WatchRequest) (api.Watch, error) {
	id, err := sandbox.Watch(x.Ctx, cmp.Or(request.Path, "."), request.Recursive)
	return api.Watch{ID: id}, err
}

func takeChanges(x *exchange, sandbox *cellar.Sandbox, request api.ChangesRequest) (api.ChangeList, error) {
	if request.WaitSeconds < 0 || request.WaitSeconds > maxWatchWaitSeconds {
		return api.ChangeList{}, api.Invalid.Errorf("wait_seconds is out of range: give 0 to %d", maxWatchWaitSeconds)
	}
	changes, err := sandbox.Changes(x.Ctx, x.Request.PathValue("watch"), api.Duration(request.WaitSeconds))
	return api.ChangeList{Changes: orEmpty(changes)}, err
}

func endWatch(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	return nothing{}, sandbox.Unwatch(x.Ctx, x.Request.PathValue("watch"))
}
