package api

import "github.com/cellar/cellar"

// WatchRequest names a folder to watch.
type WatchRequest struct {
	Path      string `json:"path,omitempty" jsonschema:"The folder: the workspace by default."`
	Recursive bool   `json:"recursive,omitempty" jsonschema:"Watch the folders below it too."`
}

// Watch is a watch that has begun.
type Watch struct {
	ID string `json:"id"`
}

// ChangesRequest asks for a watch's changes.
type ChangesRequest struct {
	WaitSeconds float64 `json:"wait_seconds,omitempty" jsonschema:"How long to wait if there are none, up to 60."`
}

// ChangeList holds changes, oldest first.
type ChangeList struct {
	Changes []cellar.Change `json:"changes"`
}
