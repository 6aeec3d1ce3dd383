package e2b

import (
	"cmp"
	"errors"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	stateRunning, statePaused = "running", "paused"

	// lifecycleLabel marks a sandbox that E2B's protocol made, with what its timeout does.
	lifecycleLabel                   = api.E2BLabel
	kills, pauses, pausesUntilCalled = "kill", "pause", "auto-resume"
)

var (
	errFilesAlone = notOffered("saving files alone, or resuming with only those", "keep the memory too, and restart the contexts")
	// errPaused is how E2B answers for a paused sandbox: as for one that is gone.
	errPaused = api.NotFound.Errorf("it is paused: connect to it to resume it")
)

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func madeHere(info cellar.Info) bool { return info.Metadata[lifecycleLabel] != "" }

func lifecycleOf(info cellar.Info) lifecycle {
	label := info.Metadata[lifecycleLabel]
	if label == pauses || label == pausesUntilCalled {
		return lifecycle{pauses, label == pausesUntilCalled}
	}
	return lifecycle{kills, false}
}

// isPaused is false for a sandbox that a restart or a lack of room has paused before its timeout. Its client need not know.
func isPaused(info cellar.Info) bool { return info.Paused && !time.Now().Before(info.Deadline) }

// lifecycleRequest is part of a createRequest.
type lifecycleRequest struct {
	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
}

func (r *lifecycleRequest) check() error {
	if r.AutoResume.Enabled && !r.AutoPause {
		return api.Invalid.Errorf("autoResume needs autoPause: set both, or neither")
	}
	return memoryRequest{r.AutoPauseMemory}.check()
}

func (r *lifecycleRequest) label() string {
	switch {
	case r.AutoResume.Enabled:
		return pausesUntilCalled
	case r.AutoPause:
		return pauses
	}
	return kills
}

type memoryRequest struct {
	Memory *bool `json:"memory"`
}

func (r memoryRequest) check() error {
	if r.Memory != nil && !*r.Memory {
		return errFilesAlone
	}
	return nil
}

func pauseSandbox(c *call) error {
	var request memoryRequest
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	} else if err := request.check(); err != nil {
		return err
	} else if isPaused(c.sandbox.Info()) {
		return api.IsPaused.Errorf("the sandbox is paused already")
	}
	return c.pause()
}

func (c *call) pause() error {
	before := c.sandbox.Info()
	if before.Paused { // by a restart, with a deadline that only a new save takes out of its stored state
		if err := c.sandbox.Renew(c.Ctx, 0); err != nil {
			return err
		}
	}
	if err := c.sandbox.Pause(c.Ctx); err != nil {
		if now := c.sandbox.Info(); !before.Deadline.IsZero() && now.Deadline.IsZero() && !now.Paused {
			return errors.Join(err, c.sandbox.SetDeadline(before.Deadline))
		}
		return err
	}
	return c.NoContent()
}

// wake comes before each call into a sandbox, and resumes a paused one that may be resumed so.
func (c *call) wake() error {
	switch info := c.sandbox.Info(); {
	case !isPaused(info):
		return nil
	case lifecycleOf(info).AutoResume:
		least, err := c.timeout(nil)
		return cmp.Or(err, c.lastAtLeast(max(least, info.Limits.TTL)))
	case madeHere(info) || c.Request.URL.Path == "/health":
		return errPaused
	}
	return nil // the call itself resumes it
}
