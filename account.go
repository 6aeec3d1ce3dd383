package cellar

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxListings bounds a tenant's listings in progress, each of which can take tens of MiB.
	maxListings = 4
	// maxBackgroundBytes bounds the lines and the output that a tenant's background commands hold together.
	maxBackgroundBytes = 128 << 20
)

// Totals is what a sandbox, or all of a tenant's, have used under this manager.
type Totals struct {
	// Executions counts the cells and commands that have ended.
	Executions int64
	// CPUTime is that of all processes where the back end is a [Meter], and elsewhere the sum of the results'.
	CPUTime time.Duration
	// RunningTime leaves out pauses.
	RunningTime time.Duration
	// PeakMemory is the largest of the results'.
	PeakMemory int64
}

func (t *Totals) add(more Totals) {
	t.Executions += more.Executions
	t.CPUTime += more.CPUTime
	t.RunningTime += more.RunningTime
	t.PeakMemory = max(t.PeakMemory, more.PeakMemory)
}

// Account is what a tenant has used and holds.
type Account struct {
	// Since is when the counting began.
	Since time.Time
	Totals
	// Made counts its sandboxes so far, and Sandboxes has those that this manager holds now, by id.
	Made      int
	Sandboxes []SandboxAccount
	// Memory and Disk compare what it holds with its [Share].
	Memory, Disk Allotment
}

// SandboxAccount is one sandbox's part of an [Account].
type SandboxAccount struct {
	ID string
	// Memory is the bytes that it holds now, its files included, or 0 if that is unknown.
	Memory int64
	Totals
}

// account is what a manager counts for its tenant. Its lock is taken last.
type account struct {
	since      time.Time
	listings   chan struct{} // has a value for each in progress
	background atomic.Int64

	mu             sync.Mutex
	totals         Totals
	made           int
	workspaces     map[string]int64 // the sizes of those that this process has used
	workspaceBytes int64
}

func newAccount() account {
	return account{since: time.Now(), listings: make(chan struct{}, maxListings), workspaces: map[string]int64{}}
}

// Account reports what the tenant has used, and what it holds now. The totals may start again
// from zero once the tenant has no sandboxes and the program keeps no reference to its Manager.
func (m *Manager) Account() Account {
	report := Account{Since: m.account.since}
	for _, s := range m.held() {
		part := SandboxAccount{s.ID(), s.memoryHeld(), s.Totals()}
		report.Sandboxes = append(report.Sandboxes, part)
		report.Memory.Used += part.Memory
	}
	slices.SortFunc(report.Sandboxes, func(a, b SandboxAccount) int { return cmp.Compare(a.ID, b.ID) })
	memory, disk := m.memory.latest(), m.divideDisk("")
	report.Disk.Used = disk.held[m.tenant]
	if _, given := m.tenantsNow(); m.memory != nil { // a share may be newer than the last measurement
		report.Memory.Of = cmp.Or(given[m.tenant].Memory, memory.shares(m.tenant)[m.tenant])
	}
	if m.budgetsDisk() {
		report.Disk.Of = disk.shares(m.tenant)[m.tenant]
	}
	m.account.mu.Lock()
	defer m.account.mu.Unlock()
	report.Totals, report.Made = m.account.totals, m.account.made
	return report
}

// tally counts for one sandbox. Its mu guards it.
type tally struct {
	Totals
	counted time.Time     // up to when, or zero while it is not running
	cpu     time.Duration // its meter's reading then, or 0 without one
}

// Totals returns what the sandbox has used so far. It does not count as use, and works after the end.
func (s *Sandbox) Totals() Totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.countUse(!s.tally.counted.IsZero())
	return s.tally.Totals
}

// countUse brings the totals up to date, and says whether the sandbox runs from here on. The caller holds mu.
func (s *Sandbox) countUse(running bool) {
	t := &s.tally
	if !running && t.counted.IsZero() {
		return
	}
	now, cpu := time.Now(), time.Duration(0)
	if meter, ok := s.instance.(Meter); ok {
		cpu = meter.CPUTime()
	}
	if !t.counted.IsZero() {
		cpu = max(cpu, t.cpu)
		s.charge(Totals{CPUTime: cpu - t.cpu, RunningTime: now.Sub(t.counted)})
	}
	if t.counted, t.cpu = now, cpu; !running {
		t.counted = time.Time{}
	}
}

// charge needs mu.
func (s *Sandbox) charge(more Totals) {
	s.tally.add(more)
	account := &s.manager.account
	account.mu.Lock()
	defer account.mu.Unlock()
	account.totals.add(more)
}

func (s *Sandbox) countResult(result *Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	more := Totals{Executions: 1, PeakMemory: result.PeakMemoryBytes}
	if s.tally.cpu == 0 {
		more.CPUTime = time.Duration(result.CPUMS * float64(time.Millisecond))
	}
	s.charge(more)
}

// awaitListing waits for the tenant's turn to list a folder.
func (a *account) awaitListing(ctx context.Context) (done func(), _ error) {
	select {
	case a.listings <- struct{}{}:
		return func() { <-a.listings }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// holdInBackground returns the means to count one background command's memory, until release.
func (a *account) holdInBackground() (take func(size int64) bool, release func()) {
	var taken atomic.Int64
	return func(size int64) bool {
		if a.background.Add(size) > maxBackgroundBytes {
			a.background.Add(-size)
			return false
		}
		taken.Add(size)
		return true
	}, func() { a.background.Add(-taken.Swap(0)) }
}
