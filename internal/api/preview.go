package api

import "time"

// PreviewRequest asks for a link to a port.
type PreviewRequest struct {
	Port       int     `json:"port" jsonschema:"Where an HTTP server listens in the sandbox."`
	Command    string  `json:"command,omitempty" jsonschema:"Starts that server: now, and whenever a visitor finds the port closed."`
	TTLSeconds float64 `json:"ttl_seconds,omitempty" jsonschema:"How long the link lasts: a day by default, and at most 30."`
}

// Preview is a link to a port.
type Preview struct {
	ID      string    `json:"id"`
	URL     string    `json:"url" jsonschema:"It needs no other credential."`
	Port    int       `json:"port"`
	Command string    `json:"command,omitempty"`
	Expires time.Time `json:"expires"`
}

// PreviewList holds a sandbox's links, oldest first.
type PreviewList struct {
	Previews []Preview `json:"previews"`
}
