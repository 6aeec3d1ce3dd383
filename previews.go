package cellar

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	maxPreviews       = 32 // in one sandbox
	maxPreviewCommand = 4096
	defaultPreviewTTL = 24 * time.Hour
	maxPreviewTTL     = 30 * 24 * time.Hour
)

var errNoPreview = errorf(ErrNoPreview, "the sandbox has no such preview: it has expired or was revoked, so make another")

// Preview lets whoever holds its ID reach one port of a sandbox. Package server makes a link of it.
// It lasts through pauses, resets and restarts, and is in no snapshot or fork. Its JSON is a stored format.
type Preview struct {
	// ID is a secret, of lower-case letters and digits.
	ID   string `json:"id"`
	Port int    `json:"port"`
	// Command, if set, is started whenever a visitor finds the port closed.
	Command string    `json:"command,omitempty"`
	Expires time.Time `json:"expires"`
}

// PreviewKeeper is an [Instance] that stores its previews where every process that shares it finds them.
type PreviewKeeper interface {
	Previews(ctx context.Context) ([]Preview, error)
	// ChangePreviews replaces them at one stroke. It may call change several times.
	ChangePreviews(ctx context.Context, change func([]Preview) []Preview) error
}

// ownPreviews keeps the previews of any other instance: with the saved state if that is durable, or else in memory.
type ownPreviews struct {
	saved    *savedFolder
	starting chan struct{}      // full while a command is started
	starts   singleflight.Group // by preview, so that visitors do not queue up to fail one after another

	mu   sync.Mutex
	kept []Preview
}

func (o *ownPreviews) Previews(context.Context) ([]Preview, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.read()
}

func (o *ownPreviews) read() (previews []Preview, _ error) {
	if !o.saved.durable || o.saved.folder == nil {
		return slices.Clone(o.kept), nil
	}
	text, err := o.saved.folder.Previews()
	if err != nil || json.Unmarshal(text, &previews) != nil { // none yet, or damaged: either way no link opens
		return nil, err
	}
	return previews, nil
}

func (o *ownPreviews) ChangePreviews(_ context.Context, change func([]Preview) []Preview) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	previews, err := o.read()
	if err != nil {
		return err
	}
	if o.kept = change(previews); !o.saved.durable || o.saved.folder == nil {
		return nil
	}
	text, _ := json.Marshal(o.kept) // text, numbers and times within a month always encode
	return o.saved.folder.SetPreviews(text)
}

func (s *Sandbox) previewKeeper() (PreviewKeeper, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if keeper, ok := s.instance.(PreviewKeeper); ok {
		return keeper, nil
	}
	return s.previews, nil
}

func unexpired(previews []Preview) []Preview {
	return slices.DeleteFunc(previews, func(p Preview) bool { return !time.Now().Before(p.Expires) })
}

// CreatePreview makes a preview of a port that lasts for ttl: a day if that is 0, and at most 30 days. A command,
// if given, is started now unless the port is open, as by [Sandbox.StartServer]. A sandbox has at most 32 previews.
func (s *Sandbox) CreatePreview(ctx context.Context, port int, command string, ttl time.Duration) (Preview, error) {
	switch err := s.checkPort(port); {
	case err != nil:
		return Preview{}, err
	case ttl < 0 || ttl > maxPreviewTTL:
		return Preview{}, errorf(ErrInvalid, "a preview cannot last %v: give up to 30 days, or none for one day", ttl)
	case len(command) > maxPreviewCommand:
		return Preview{}, errorf(ErrInvalid, "a preview's command is over %d bytes: put it in a script", maxPreviewCommand)
	}
	preview := Preview{ID: strings.ToLower(rand.Text()), Port: port, Command: command}
	if conn, err := s.DialPreview(ctx, preview); err == nil {
		_ = conn.Close()
	} else if command != "" || !errors.Is(err, ErrPortClosed) {
		return Preview{}, err
	}
	preview.Expires = time.Now().Add(cmp.Or(ttl, defaultPreviewTTL)).UTC()
	return preview, s.changePreviews(ctx, func(previews []Preview) ([]Preview, error) {
		if len(previews) >= maxPreviews {
			return previews, errorf(ErrFull, "the sandbox already has %d previews: revoke one", maxPreviews)
		}
		return append(previews, preview), nil
	})
}

// RevokePreview ends a preview, or returns ErrNoPreview. It does not count as use.
func (s *Sandbox) RevokePreview(ctx context.Context, id string) error {
	return s.changePreviews(ctx, func(previews []Preview) ([]Preview, error) {
		if at := indexPreview(previews, id); at >= 0 {
			return slices.Delete(previews, at, at+1), nil
		}
		return previews, errNoPreview
	})
}

func (s *Sandbox) changePreviews(ctx context.Context, change func([]Preview) ([]Preview, error)) (refusal error) {
	keeper, err := s.previewKeeper()
	if err == nil {
		err = keeper.ChangePreviews(ctx, func(previews []Preview) []Preview {
			previews, refusal = change(unexpired(previews))
			return previews
		})
	}
	return cmp.Or(err, refusal)
}

func indexPreview(previews []Preview, id string) int {
	return slices.IndexFunc(previews, func(p Preview) bool { return subtle.ConstantTimeCompare([]byte(p.ID), []byte(id)) == 1 })
}

// Previews returns those that have not expired or been revoked, oldest first. It does not count as use.
func (s *Sandbox) Previews(ctx context.Context) ([]Preview, error) {
	keeper, err := s.previewKeeper()
	if err != nil {
		return nil, err
	}
	previews, err := keeper.Previews(ctx)
	return unexpired(previews), err
}

// Preview returns the preview with this id, or ErrNoPreview. It does not count as use.
func (s *Sandbox) Preview(ctx context.Context, id string) (Preview, error) {
	previews, err := s.Previews(ctx)
	if at := indexPreview(previews, id); at >= 0 && err == nil {
		return previews[at], nil
	}
	return Preview{}, cmp.Or(err, errNoPreview)
}

// DialPreview is [Sandbox.Dial] that starts the preview's command, if it has one and the port is closed.
// It does not check whether the preview has expired or been revoked: get it from [Sandbox.Preview] for each visit.
func (s *Sandbox) DialPreview(ctx context.Context, preview Preview) (net.Conn, error) {
	conn, err := s.Dial(ctx, preview.Port)
	if preview.Command == "" || !errors.Is(err, ErrPortClosed) {
		return conn, err
	}
	select {
	case outcome := <-s.previews.starts.DoChan(preview.ID, func() (any, error) { return nil, s.startPreview(ctx, preview) }):
		if outcome.Err != nil {
			return nil, outcome.Err
		}
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return s.Dial(ctx, preview.Port)
}

func (s *Sandbox) startPreview(ctx context.Context, preview Preview) error {
	select {
	case s.previews.starting <- struct{}{}:
		defer func() { <-s.previews.starting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := s.probe(ctx, preview.Port); !errors.Is(err, ErrPortClosed) { // another visitor has started it
		return err
	}
	_, err := s.StartServer(ctx, preview.Command, preview.Port)
	return err
}
