package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots"
	"github.com/cellar/cellar/internal/snapshots/bucket"
)

const (
	// savingTimeout bounds a save or a resume that no caller's context does.
	savingTimeout = 15 * time.Minute
	// partingTimeout bounds the save of a process that lets go of a sandbox. The pod lives on without it.
	partingTimeout = 20 * time.Second
	// pauseGrace is how long a pod outlives its TTL, for a replica to pause it.
	pauseGrace = 10 * time.Minute
	// maxSaveTries allows for a part that was deleted under a save, after which the next fails too.
	maxSaveTries = 5
)

var errNotKept = explained{cellar.ErrUnsupported, "this sandbox was made without a bucket, so it cannot be saved: make a new one"}

// save waits until no replica is changing the sandbox, and saves it if that is wanted then. A paused one is saved already.
func (s *sandbox) save(ctx context.Context, pause bool, wanted func(*record) bool) (err error) {
	if !s.kept {
		return errNotKept
	}
	for range maxSaveTries {
		var claimed *record
		err = s.retry(ctx, func() (err error) {
			if pause && s.downloads.Load() > 0 {
				return errTaken
			} else if claimed, err = s.claim(ctx, wanted); err == nil {
				s.saveDue = time.Time{}
			}
			return err
		})
		if err == nil {
			err = s.saveClaimed(ctx, claimed, pause)
		}
		if errors.Is(err, errPaused) {
			s.paused.Store(true)
			return nil
		} else if !errors.Is(err, errMoved) && !errors.Is(err, bucket.ErrPartGone) {
			break
		}
	}
	return storeError(s.learn(err))
}

func always(*record) bool     { return true }
func isBehind(r *record) bool { return r.Kept.Behind }

// beginBackgroundSave needs turnLock.
func (s *sandbox) beginBackgroundSave(ctx context.Context) {
	claimed, err := s.claim(ctx, isBehind)
	if s.saveDue = (time.Time{}); err != nil {
		if !errors.Is(err, errNoNeed) && !errors.Is(err, errPaused) && s.learn(err) != nil && s.Err() == nil {
			s.saveDue = time.Now().Add(linger / 2)
		}
		return
	}
	s.inBackground.Add(1)
	go func() {
		defer s.inBackground.Add(-1)
		ctx, cancel := context.WithTimeout(s.life, savingTimeout)
		defer cancel()
		began := time.Now()
		err := s.saveClaimed(ctx, claimed, false)
		if s.lock(s.life, s.turnLock) != nil {
			return
		}
		defer func() { <-s.turnLock }()
		rest := 2 * time.Since(began) // so that saving takes at most a third of its time
		if err != nil && !errors.Is(err, errMoved) && !errors.Is(err, errPaused) && !errors.Is(err, bucket.ErrPartGone) {
			s.backend.cluster.log.Warn("cannot save a sandbox", "sandbox", s.id, "error", storeError(err))
			rest = max(rest, 2*s.saveRest, 2*linger)
		}
		s.saveRest = min(rest, maxSaveRest)
		if err != nil || !s.saveDue.IsZero() {
			s.saveDue = time.Time{}
			s.saveSoon()
		}
	}()
}

// part saves what this process has changed, as it may be the last to see the pod, and gives back its turn.
func (s *sandbox) part() {
	ctx, cancel := context.WithTimeout(s.life, partingTimeout)
	defer cancel()
	tried := false
	_ = s.retry(ctx, func() error {
		if s.changing.Load() > 0 || s.inBackground.Load() > 0 {
			return errTaken
		} else if !tried && !s.saveDue.IsZero() {
			tried = true
			s.beginBackgroundSave(ctx)
			return errTaken
		}
		s.saveDue = time.Time{}
		s.endTurn(ctx)
		return nil
	})
}

// saveClaimed saves the sandbox, and ends the claim. If it fails, the pod and the older save stand.
func (s *sandbox) saveClaimed(ctx context.Context, claimed *record, pause bool) error {
	cluster := s.backend.cluster
	holding, release := context.WithCancel(ctx)
	defer release()
	captured := make(chan struct{})
	go s.holdClaim(holding, claimed, captured)
	onCapture := sync.OnceFunc(func() {
		if !pause {
			close(captured)
		}
	})
	p, err := s.connection(ctx)
	if err == nil && p.name != claimed.pod {
		p.Detach()
		err = errMoved
	}
	var saved *state
	if err == nil {
		_ = p.KeepTTL(ctx, claimed.podTTL()) // so that one that cannot be saved lives on
		saved, err = s.capture(ctx, p, claimed, onCapture)
		err = s.explain(ctx, p, err)
	}
	release()

	ctx = context.WithoutCancel(ctx) // from here, stopping would leave it half done
	if err != nil {
		if errors.Is(s.asSaver(ctx, claimed, func(r *record) { r.Kept.Saver = nil }), errMoved) { // which explains the failure
			return errMoved
		}
		return err
	}
	err = s.asSaver(ctx, claimed, func(r *record) {
		k := r.Kept
		k.Save, k.HasState, k.Behind, k.Saver = saved.name, true, k.Saver.Overtaken, nil
		if pause {
			r.setPaused()
		}
	})
	if err != nil && !s.settle(ctx, claimed.Tenant, saved.name, err) {
		return err
	}
	if pause {
		s.paused.Store(true)
		cluster.log.Removal(p.Close(ctx)) // the sweep tries again
	}
	cluster.discard(ctx, claimed.Tenant, claimed.Kept.Save)
	return nil
}

// settle follows a failure to make a save the sandbox's. It reports whether that was done after all, as
// when client-go repeats a request that was stored. It deletes the save only if no request can still arrive.
func (s *sandbox) settle(ctx context.Context, tenant, save string, failure error) bool {
	r, err := s.backend.cluster.getRecord(ctx, s.lease, s.id)
	if err == nil && save != "" && r.Kept.Save == save {
		return true
	}
	if errors.Is(err, cellar.ErrNotFound) || err == nil && (r.Ending != nil || errors.Is(failure, errMoved)) {
		s.backend.cluster.discard(ctx, tenant, save)
	}
	return false
}

// capture stores the pod's state in the bucket.
func (s *sandbox) capture(ctx context.Context, p *pod, r *record, captured func()) (saved *state, err error) {
	previous, err := s.backend.cluster.latest(ctx, r)
	if errors.Is(err, bucket.ErrNoRecord) || errors.Is(err, snapshots.ErrDamaged) { // the pod has it all
		previous = &state{}
		previous.Variables, err = readVariables(ctx, p, s.id, r.Variables)
	}
	if err != nil {
		return nil, err
	}
	if s.partGone.Load() { // refusing to keep any makes the guest send them all
		previous.parts = nil
	}
	defer func() { s.partGone.Store(errors.Is(err, bucket.ErrPartGone)) }()
	writer, err := s.backend.cluster.bucket.Tenant(r.Tenant).NewWriter(ctx, previous.record(), r.Kept.Quota)
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	parts := &partWriter{writer, captured, snapshots.SizeLimit(r.Limits.Memory, r.Limits.Disk)}
	account, err := p.Save(ctx, parts)
	saved = &state{Variables: previous.Variables, News: previous.News, Missing: snapshots.Bounded(account.Missing), Commands: snapshots.Bounded(account.Commands)}
	if err == nil {
		saved.Manifest, err = parts.Add(bytes.NewReader(account.Manifest))
	}
	if err = cmp.Or(writer.Failure, err); err != nil {
		return nil, err
	}
	saved.Runtime, _ = p.Inspect(ctx) // without it, a paused sandbox only lists less
	r.newSave(saved)
	_, err = writer.Store(saved.name, saved.record())
	return saved, err
}

// partWriter holds a save to a size, and says when its moment has been captured.
type partWriter struct {
	*bucket.Writer
	captured func()
	limit    int64
}

func (w *partWriter) Add(content io.Reader) (string, error) {
	w.captured()
	name, err := w.Writer.Add(content)
	if err == nil && w.Size() > w.limit {
		w.Failure = explained{cellar.ErrTooLarge, snapshots.TooLarge(w.limit)}
	}
	return name, cmp.Or(w.Failure, err)
}

func (w *partWriter) Keep(name string) error {
	w.captured()
	return w.Writer.Keep(name)
}
