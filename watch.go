package cellar

import (
	"context"
	"io/fs"
	"slices"
	"time"
)

const (
	// watchStep is the longest that waiting for changes holds up a pause.
	watchStep  = time.Second
	maxWatchID = 64
)

// ChangeType says what happened to an entry of a watched folder.
type ChangeType string

// The types of change.
const (
	ChangeCreate   ChangeType = "create" // also the new name of what was moved
	ChangeWrite    ChangeType = "write"
	ChangeRemove   ChangeType = "remove"
	ChangeRename   ChangeType = "rename"   // the old name of what was moved
	ChangeChmod    ChangeType = "chmod"    // its mode, times or other attributes
	ChangeOverflow ChangeType = "overflow" // changes were lost here: list the folder again
)

var changeTypes = []ChangeType{ChangeCreate, ChangeWrite, ChangeRemove, ChangeRename, ChangeChmod}

// Change is one event in a watched folder.
type Change struct {
	Type ChangeType `json:"type"`
	// Path is relative to that folder. It is empty for ChangeOverflow.
	Path string `json:"path,omitempty"`
}

// Watch begins to gather the changes in a folder, and if recursive in those below
// it. It returns an id for [Sandbox.Changes] and [Sandbox.Unwatch]. A sandbox has at most 16 watches.
func (s *Sandbox) Watch(ctx context.Context, folder string, recursive bool) (id string, err error) {
	if err = s.manager.capabilities.require(FeatureWatching); err != nil {
		return "", err
	}
	if folder, err = s.cleanPath(folder); err != nil {
		return "", err
	}
	err = s.call(ctx, uses|reads, controlTimeout, func(ctx context.Context, instance Instance) (err error) {
		id, err = instance.Watch(ctx, folder, recursive)
		return err
	})
	if err == nil && !isWatchID(id) {
		return "", errorf(ErrInvalid, "the sandbox gave the watch a malformed id: reset it")
	}
	return id, err
}

// Changes takes up to 1,000 of a watch's changes, oldest first. If there are none, it
// waits up to wait for some. That does not count as use, and a paused sandbox
// gives [ErrPaused]. Once the watch has ended, it returns [fs.ErrNotExist].
func (s *Sandbox) Changes(ctx context.Context, id string, wait time.Duration) (changes []Change, err error) {
	for deadline := time.Now().Add(wait); ; {
		err = s.onWatch(ctx, id, func(ctx context.Context, instance Instance) (err error) {
			changes, err = instance.Changes(ctx, id, min(max(time.Until(deadline), 0), watchStep))
			return err
		})
		if err != nil {
			return nil, err
		}
		for i, change := range changes {
			if !slices.Contains(changeTypes, change.Type) || !fs.ValidPath(change.Path) {
				changes[i] = Change{Type: ChangeOverflow}
			}
		}
		if len(changes) > 0 || !time.Now().Before(deadline) {
			return changes, nil
		}
	}
}

// Unwatch ends a watch.
func (s *Sandbox) Unwatch(ctx context.Context, id string) error {
	return s.onWatch(ctx, id, func(ctx context.Context, instance Instance) error { return instance.Unwatch(ctx, id) })
}

func (s *Sandbox) onWatch(ctx context.Context, id string, call func(context.Context, Instance) error) error {
	if err := s.manager.capabilities.require(FeatureWatching); err != nil {
		return err
	}
	if !isWatchID(id) {
		return errorf(fs.ErrNotExist, "there is no watch %.70q: give the id that it began with", id)
	}
	return s.call(ctx, reads, controlTimeout, call)
}

func isWatchID(id string) bool {
	isOther := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }
	return id != "" && len(id) <= maxWatchID && !slices.ContainsFunc([]rune(id), isOther)
}
