package wire

import "github.com/cellar/cellar"

// Watch acts on a watch of a folder.
type Watch struct {
	// Action is "start", which takes Path and Recursive; "read", which takes ID and Seconds; or "end".
	Action    string  `json:"action"`
	Path      string  `json:"path"`
	Recursive bool    `json:"recursive"`
	ID        string  `json:"id"`
	Seconds   float64 `json:"seconds"`
	Peek      bool    `json:"peek,omitempty"`
}

func (Watch) op() string { return "watch" }

// Watched answers a [Watch].
type Watched struct {
	ID     string          `json:"id"`
	Events []cellar.Change `json:"events"`
}
