package e2b

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

// watcher's id is the watch's own. If events are to have entries, a colon and
// the folder follow, so that any replica can answer for it.
type watcher struct {
	ID string `json:"watcherId"`
}

type watchEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

type watchEvents struct {
	Events []watchEvent `json:"events"`
}

var errOverflow = api.Full.Errorf("changes came faster than they were read, and some are lost: list the directory, and watch fewer files")

func createWatcher(c *call, request watchRequest) (watcher, error) {
	name := absolute(request.Path)
	folder, err := c.resolve(name)
	if err != nil {
		return watcher{}, err
	}
	id, err := c.sandbox.Watch(c.Ctx, folder, request.Recursive)
	if request.IncludeEntry {
		id += ":" + name
	}
	return watcher{id}, err
}

func (w watcher) take(c *call, wait time.Duration) (watchEvents, error) {
	id, folder, withEntries := strings.Cut(w.ID, ":")
	taken := watchEvents{[]watchEvent{}}
	changes, err := c.sandbox.Changes(c.Ctx, id, wait)
	for _, change := range changes {
		if change.Type == cellar.ChangeOverflow {
			return taken, errOverflow
		}
		event := watchEvent{Name: change.Path, Type: "EVENT_TYPE_" + strings.ToUpper(string(change.Type))}
		if withEntries && change.Type != cellar.ChangeRemove && change.Type != cellar.ChangeRename {
			if described, err := statPath(c, pathRequest{Path: path.Join(folder, change.Path)}); err == nil { // or it is gone again
				event.Entry = &described.Entry
			}
		}
		taken.Events = append(taken.Events, event)
	}
	return taken, err
}

func getWatcherEvents(c *call, w watcher) (watchEvents, error) { return w.take(c, 0) }

// removeWatcher also serves a client that has hung up.
func removeWatcher(c *call, w watcher) (nothing, error) {
	id, _, _ := strings.Cut(w.ID, ":")
	return nothing{}, c.sandbox.Unwatch(context.WithoutCancel(c.Ctx), id)
}

func watchDir(c *call) error {
	var request watchRequest
	if err := c.decodeOnlyFrame(web.SmallBody, &request); err != nil {
		return err
	}
	w, err := createWatcher(c, request)
	if err != nil {
		return err
	}
	defer func() { _, _ = removeWatcher(c, w) }()
	s := c.OpenStream(streamType, frame(0, event{"keepalive": nothing{}}))
	defer s.Stop()
	for frames := [][]byte{frame(0, event{"start": nothing{}})}; s.Send(web.Bytes(frames...)) == nil; {
		taken, err := w.take(c, time.Minute)
		frames = nil
		for _, each := range taken.Events {
			frames = append(frames, frame(0, event{"filesystem": each}))
		}
		if err != nil {
			return s.Finish(web.Bytes(append(frames, endFrame(rpcErrorOf(api.ProblemOf(err))))...))
		}
	}
	return nil
}
