package cellar

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

const (
	maxPauses = 2 // at once
	// A small sandbox frees little, and is paused only after longIdle unless memory is very short.
	longIdle = 10 * time.Second
	// pausePatience is how long a pause holds up the next step.
	pausePatience = 10 * time.Second
	// stopPatience is how long the memory of a sandbox that was ended may take to come back.
	stopPatience = 2 * time.Second
	// answerPatience is how long answers may miss memory that a cell has just taken, or is giving back.
	answerPatience = time.Second
	// A sandbox that has to be asked for its memory is asked this often at most: quickly if it is in use and memory may run short.
	quickAsking, slowAsking = 100 * time.Millisecond, 5 * time.Second
)

// pause is a sandbox on its way out of memory.
type pause struct {
	sandbox *Sandbox
	began   time.Time
	ended   atomic.Bool
}

// stop is memory that is expected back.
type stop struct {
	until time.Time
	used  int64 // it is back when no more than this is in use
}

// relieve takes one step towards more free memory, if that is short. It reports whether sandboxes are being paused.
// If the machine has nothing to spare, there is no time to wait for that.
func (b *memoryBudget) relieve(d *division, spare int64) (easing bool) {
	b.pauses = slices.DeleteFunc(b.pauses, func(p *pause) bool { return p.ended.Load() || time.Since(p.began) > pausePatience })
	waiting, blocked, owed := b.demand(d)
	worst, excess, found := d.furthestOver()
	if !found || !blocked && d.free >= max(b.comfort(d), d.size()/4) {
		b.calm = time.Now()
		return false
	}
	// A tenant keeps what it has beyond its share until another needs it.
	last := b.latest()
	othersGrow := d.used-d.held[worst] > last.used-last.held[worst]+newSandboxMemory
	needed := len(d.held) > 1 && d.free-owed < d.floor() || othersGrow && d.free < d.kept(worst, d.shares(worst))/2
	pressing := d.free < d.floor()/2 || excess > 0 && needed
	if !pressing {
		b.calm = time.Now()
	}
	if pressing || blocked || d.free < b.comfort(d) && (waiting || slices.ContainsFunc(b.allSandboxes(), (*Sandbox).isBusy)) {
		b.pauseLongestIdle(d, pressing || blocked)
	}
	easing = len(b.pauses) > 0
	awaited := time.Now().Before(b.stop.until) && d.used > b.stop.used
	if pressing && (!easing || spare < 0) && !awaited {
		b.stopLargest(d, worst)
	}
	return easing
}

// demand reports whether work waits, and whether any is without room. owed is
// the most that work needs which is within its tenant's share and has waited for a while.
func (b *memoryBudget) demand(d *division) (waiting, blocked bool, owed int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w := range b.waiting {
		if d.room(w.tenant)-b.promised >= w.need {
			continue
		}
		blocked = true
		if d.held[w.tenant]+w.need <= d.shares(w.tenant)[w.tenant] && time.Since(w.since) > shortageWait/5 {
			owed = max(owed, w.need, 1)
		}
	}
	return len(b.waiting) > 0, blocked, owed
}

func (s *shared) allSandboxes() []*Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.all))
}

func (s *Sandbox) isBusy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.running) > 0
}

// pauseLongestIdle leaves alone a sandbox with a background command, which would stay in memory.
func (b *memoryBudget) pauseLongestIdle(d *division, anySize bool) {
	if _, here := b.keeper.(thisProcess); !here || !b.capabilities.Has(FeatureSnapshots) || len(b.pauses) == maxPauses {
		return
	}
	used := map[*Sandbox]time.Time{}
	for _, s := range b.allSandboxes() {
		s.mu.Lock()
		if s.phase == phaseRunning && s.calls == 0 && len(s.processes) == 0 && !s.request.OneCell && time.Since(s.pauseFailed) > pauseRetry {
			used[s] = s.lastUsed
		}
		s.mu.Unlock()
	}
	coming := int64(0)
	for _, p := range b.pauses {
		delete(used, p.sandbox)
		coming += p.sandbox.memoryAtPause.Load()
	}
	for _, s := range slices.SortedFunc(maps.Keys(used), func(x, y *Sandbox) int { return used[x].Compare(used[y]) }) {
		if len(b.pauses) == maxPauses || len(b.pauses) > 0 && d.free+coming >= b.comfort(d) {
			return
		}
		held := s.memoryHeld()
		if !anySize && time.Since(used[s]) < longIdle && held < d.size()/16 {
			continue
		}
		p := &pause{sandbox: s, began: time.Now()}
		b.pauses, coming = append(b.pauses, p), coming+held
		s.memoryAtPause.Store(held)
		b.work.Go(func() {
			defer p.ended.Store(true)
			if err := s.pauseIdle(b.closing, used[s]); err != nil && !isGone(err) {
				s.logFailure("cannot pause a sandbox to make room", err)
			} else if s.Info().Paused {
				s.manager.noteShortage(pausedForMemory, s.ID())
			}
		})
	}
}

// stopLargest ends the tenant's largest sandbox or, if that one is paused, the commands that it still holds.
func (b *memoryBudget) stopLargest(d *division, tenant string) {
	var largest *Sandbox
	var most int64
	for _, s := range b.allSandboxes() {
		if s.request.Tenant == tenant {
			if held := s.memoryHeld(); held > most {
				largest, most = s, held
			}
		}
	}
	if largest == nil || d.asked && !largest.isBusy() && time.Since(b.calm) < answerPatience {
		return
	}
	b.stop, b.calm = stop{time.Now().Add(stopPatience), d.used - most/2}, time.Now()
	cause := errorf(errors.Join(ErrLost, ErrServerFull), "%v: it had no memory left, and ended the largest sandbox of the tenant that was furthest over its share (%s)",
		ErrServerFull, d.standing(tenant))
	largest.manager.noteShortage(stoppedForMemory, largest.ID())
	b.work.Go(func() {
		if !largest.dropFrozen() {
			_ = largest.end(cause)
		}
	})
}

// memoryHeld is the host's figure if there is one, and otherwise the sandbox's last answer.
func (s *Sandbox) memoryHeld() int64 {
	s.mu.Lock()
	instance, ended := s.instance, s.phase == phaseEnded
	s.mu.Unlock()
	if instance == nil || ended {
		return 0
	}
	if meter, ok := instance.(Meter); ok {
		if held := meter.MemoryHeld(); held > 0 {
			return held
		}
	}
	return s.answered.held.Load()
}

// memoryAnswer is what a sandbox last said that it holds.
type memoryAnswer struct {
	held   atomic.Int64
	asking atomic.Bool
	asked  time.Time // belongs to the budget's goroutine
}

// askSandboxes adds up the last answers by tenant, and asks again for those that may be out of date.
func (b *memoryBudget) askSandboxes() map[string]int64 {
	tenants, last := map[string]int64{}, b.latest()
	short := last.free < last.used
	quick := short || b.config.Budget.Memory > 0
	for _, s := range b.allSandboxes() {
		answer := &s.answered
		s.mu.Lock()
		instance, used := s.instance, s.calls+len(s.running) > 0 || s.lastUsed.After(answer.asked)
		s.mu.Unlock()
		if instance == nil {
			answer.held.Store(0)
			continue
		}
		tenants[s.request.Tenant] += answer.held.Load()
		age := time.Since(answer.asked)
		if due := used && quick && age > quickAsking || (used || short) && age > slowAsking; !due || answer.asking.Swap(true) {
			continue
		}
		answer.asked = time.Now()
		b.work.Go(func() {
			defer answer.asking.Store(false)
			ctx, cancel := context.WithTimeout(b.closing, controlTimeout)
			defer cancel()
			if usage, err := instance.Usage(ctx); err == nil {
				limits := &s.request.Spec.Limits
				answer.held.Store(min(usage.Memory, 2*limits.Memory) + min(usage.Disk, limits.Disk)) // its scratch files are in memory
			}
		})
	}
	return tenants
}
