package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots"
)

// A guest has at most this many kernels, with names of this length.
const maxKernels, maxKernelName = 32, 64

// kernels returns those that are to hear of what a resume lacks.
func (s *state) kernels() map[string]int {
	kernels := map[string]int{}
	for _, name := range s.Runtime.Kernels[:min(len(s.Runtime.Kernels), maxKernels)] {
		kernels[name[:min(len(name), maxKernelName)]] = 0
	}
	return kernels
}

// awake is connection, and resumes a paused sandbox. That goes on if the caller gives up, so that its next call finds it done.
func (s *sandbox) awake(ctx context.Context) (*pod, error) {
	if p := s.current.Load(); p != nil {
		p.checkConnection(ctx)
	}
	for range maxConflicts {
		if p, err := s.connection(ctx); !errors.Is(err, errPaused) {
			return p, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case outcome := <-s.resuming.DoChan("", func() (any, error) { return nil, s.resume() }):
			if outcome.Err != nil {
				return nil, outcome.Err
			}
		}
	}
	return nil, errors.New("the sandbox keeps being paused by another process: try again")
}

// resume returns nil also if another replica was quicker. Those that race each get a pod
// ready, and one stores it in the lease, so nobody waits on a process that may have died.
func (s *sandbox) resume() error {
	ctx, cancel := context.WithTimeout(s.life, savingTimeout)
	defer cancel()
	cluster := s.backend.cluster
	r, from, err := s.readLatest(ctx)
	if r == nil {
		return err
	} else if !r.paused() {
		return nil
	}
	unchanged := func(now *record) bool {
		return now.paused() && now.Kept.Save == r.Kept.Save && now.Kept.Behind == r.Kept.Behind
	}
	if err == nil {
		if err = s.move(ctx, r, from, r.Kept.Behind, unchanged); err == nil {
			return nil
		}
	}
	now, failure := cluster.checkRecord(ctx, s.lease, s.id)
	switch {
	case failure != nil:
		return cmp.Or(s.Err(), s.learn(failure))
	case !unchanged(now): // which may be why a part was missing, or there was no room
		return nil
	case errors.Is(err, snapshots.ErrDamaged):
		why := &ending{Damaged: true, Message: fmt.Sprintf("the sandbox could not be resumed: %v", err)}
		if cluster.markEnded(ctx, now, why) == nil {
			return s.learn(why)
		}
	}
	return storeError(err)
}

// move gives the sandbox a new pod with a state, where other processes follow it, if its record
// is as wanted by then. The old pod goes last, so a move that fails loses nothing. A sandbox without a bucket has only variables.
func (s *sandbox) move(ctx context.Context, r *record, from *state, behind bool, wanted func(*record) bool) (err error) {
	b, cluster := s.backend, s.backend.cluster
	if r.paused() && s.keeping.ReviseNetwork != nil {
		if r.Network, err = s.keeping.ReviseNetwork(r.Kept.Network); err != nil {
			return fmt.Errorf("the saved sandbox cannot run with today's settings: %w", err)
		}
	}
	spec := r.spec(s.given)
	spec.Env, spec.Limits.TTL = from.Variables, r.podTTL()
	made, err := b.obtain(ctx, spec)
	if err != nil {
		return err
	}
	next, err := b.restore(ctx, made, r, from, behind)
	if err == nil {
		err = s.lock(ctx, s.podLock)
	}
	ctx = context.WithoutCancel(ctx) // from here, stopping would leave it half done
	if err != nil {
		cluster.log.Removal(made.Close(ctx))
		return err
	}
	defer func() { <-s.podLock }()

	var oldPod, oldSave string
	now, err := s.update(ctx, func(now *record) error {
		if now.pod == made.name { // client-go repeated a request that was stored
			return nil
		} else if !wanted(now) {
			return errMoved
		}
		if now.paused() && s.keeping.ReviseNetwork != nil {
			revised, err := s.keeping.ReviseNetwork(now.Kept.Network)
			if err != nil {
				return err
			}
			now.Network = revised
		}
		oldPod, now.pod, now.used = now.pod, made.name, time.Now()
		now.Python = b.environments[now.Environment].Python
		if k := now.Kept; k != nil {
			oldSave = k.Save
			*k = kept{Retention: s.keeping.Retention, Quota: s.keeping.Quota, Asked: k.Asked, Network: k.Network}
			k.use(next)
		}
		return nil
	})
	if err != nil {
		cluster.log.Removal(made.Close(ctx))
		if s.kept && next.name != r.Kept.Save {
			s.settle(ctx, r.Tenant, next.name, err)
		}
		return s.learn(err)
	}
	old := s.current.Load()
	s.adopt(made)
	if old != nil && old.name == oldPod {
		cluster.log.Removal(old.Close(ctx)) // the sweep tries again
	} else if oldPod != "" {
		cluster.log.Removal(cluster.removePod(ctx, oldPod))
	}
	if old != nil {
		old.Detach()
	}
	err = b.assign(ctx, made, now)
	if oldSave != next.name {
		cluster.discard(ctx, r.Tenant, oldSave)
	}
	return err
}

// restore gives a new pod a state, and returns that as it is then stored for the sandbox, with the news of what did not come back.
func (b *backend) restore(ctx context.Context, made *pod, r *record, from *state, behind bool) (*state, error) {
	next := *from
	if from.Manifest != "" {
		missing, err := b.load(ctx, made, r.Tenant, from)
		if made.Err() != nil && ctx.Err() == nil && !errors.Is(err, snapshots.ErrDamaged) { // said of the new pod, and not true of the sandbox
			return nil, errors.New("cannot resume the sandbox: its new pod ended; try again, or reset it")
		} else if err != nil {
			return nil, err
		}
		missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(from.Missing, name) })
		if snapshots.InPart(missing) && !from.FromSnapshot {
			b.keepOriginal(ctx, r, from)
		}
		next.News = from.News.With(from.kernels(), slices.Concat(snapshots.Lost(from.Missing, from.Commands), snapshots.Bounded(missing)), behind)
	}
	switch {
	case r.Kept == nil, from.name != "" && from.name == r.Kept.Save && next.News == from.News:
		return &next, nil
	case from.Manifest == "" && len(from.Variables) == 0:
		return &state{}, nil
	}
	store, err := b.cluster.store(r.Tenant)
	if err != nil {
		return nil, err
	}
	r.newSave(&next)
	return &next, store.Copy(ctx, from.name, map[string]snapshots.Record{next.name: next.record()}, 0)
}

// keepOriginal makes a snapshot of a state that came back in part, as under another Python: the right one can still have it all.
func (b *backend) keepOriginal(ctx context.Context, r *record, from *state) {
	all, _ := b.Snapshots(ctx, r.Tenant) // without them, it only hides an earlier one's name
	name := snapshots.OriginalName(r.ID, func(name string) bool {
		return slices.ContainsFunc(all, func(other cellar.Snapshot) bool { return other.Name == name })
	})
	if _, err := b.copyToSnapshot(ctx, r, from, name); err != nil {
		b.cluster.log.Warn("cannot keep the state that a sandbox came back from in part", "sandbox", r.ID, "error", err)
	}
}

func (b *backend) load(ctx context.Context, made *pod, tenant string, from *state) (missing []string, _ error) {
	parts, err := b.cluster.bucket.Tenant(tenant).NewReader(ctx, from.record())
	if err != nil {
		return nil, err
	}
	defer parts.Close()
	manifest, err := parts.Read(from.Manifest)
	if err == nil {
		missing, err = made.Restore(ctx, cellar.Saved{Manifest: manifest, Missing: from.Missing, Commands: from.Commands}, parts)
	}
	return missing, cmp.Or(parts.Failure, err)
}

// fetchNews takes from the lease the kernel's turn to hear the news, so that one replica tells it.
func (s *sandbox) fetchNews(ctx context.Context, kernel string) {
	if untold := s.untold.Load(); untold == nil {
		return
	} else if _, has := (*untold)[kernel]; !has {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	r, latest, _ := s.readLatest(ctx)
	if r == nil {
		return
	}
	news := &snapshots.News{Missing: []string{"some things, whose names cannot be read just now"}}
	if latest != nil && latest.News != nil {
		news = latest.News
	}
	r, err := s.update(ctx, func(r *record) error {
		if news.Untold = r.Kept.Untold; !news.Tell(kernel) {
			return errNoNeed
		}
		return nil
	})
	if r != nil {
		s.untold.Store(&r.Kept.Untold)
	}
	if !errors.Is(err, errNoNeed) { // rather twice than never
		s.news.Store(kernel, news)
	}
}

// TakeNews implements [snapshots.Teller].
func (s *sandbox) TakeNews(kernel string) *snapshots.News {
	news, _ := s.news.LoadAndDelete(kernel)
	told, _ := news.(*snapshots.News)
	return told
}
