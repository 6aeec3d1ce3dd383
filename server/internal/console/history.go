package console

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cellar/cellar"
)

const (
	maxSandboxEntries = 50
	maxSandboxHistory = 8 << 20
	maxTenantHistory  = 64 << 20
)

// History remembers the latest cells and commands of each live sandbox. The zero value works.
type History struct {
	mu       sync.Mutex
	tenants  map[string]*tenantHistory
	revision int64 // counts changes, so that a reader can ask for only the news
}

type tenantHistory struct {
	sandboxes map[string]*sandboxHistory
	entries   list.List // of *entry, the least lately changed first
	size      int
}

type sandboxHistory struct {
	tenant  *tenantHistory
	entries []*entry // oldest first
	size    int
	running int // counts dropped entries too
	dropped int
	last    cellar.Status
}

// Observe is for [cellar.Config.Observe]. It keeps nothing of a throw-away sandbox, or of a terminal's shell.
func (h *History) Observe(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
	if call.OneCell || call.Background && call.Code == "" {
		return ctx, func(*cellar.Result, error) {}
	}
	e := newEntry(ctx, call)
	ctx, stop := context.WithCancel(ctx)
	e.stop = stop
	h.begin(call, e)
	call.Listen(func(output cellar.Output) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if e.place != nil {
			e.add(output)
			h.changed(e)
		}
	})
	return ctx, func(result *cellar.Result, err error) {
		stop()
		h.mu.Lock()
		defer h.mu.Unlock()
		e.sandbox.running--
		if result != nil {
			e.sandbox.last = result.Status
		}
		if e.place != nil {
			e.finish(result, err)
			h.changed(e)
		}
	}
}

func (h *History) begin(call cellar.Call, e *entry) {
	name, id, done := call.Sandbox.Tenant, call.Sandbox.ID, call.SandboxDone
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tenants == nil {
		h.tenants = map[string]*tenantHistory{}
		// A console may have entries from another replica, or from before a restart, and goes by their numbers.
		h.revision = time.Now().UnixMicro()
	}
	tenant := h.tenants[name]
	if tenant == nil {
		tenant = &tenantHistory{sandboxes: map[string]*sandboxHistory{}}
		h.tenants[name] = tenant
	}
	sandbox := tenant.sandboxes[id]
	if sandbox == nil {
		sandbox = &sandboxHistory{tenant: tenant}
		tenant.sandboxes[id] = sandbox
		go func() {
			<-done
			h.free(sandbox, id)
		}()
	}
	e.ID, e.sandbox, e.place = h.revision+1, sandbox, tenant.entries.PushBack(e)
	sandbox.entries = append(sandbox.entries, e)
	sandbox.running++
	h.changed(e)
}

func (h *History) free(sandbox *sandboxHistory, id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(sandbox.entries) > 0 {
		h.drop(sandbox.entries[0])
	}
	delete(sandbox.tenant.sandboxes, id)
}

// changed accounts for an entry anew, and drops what is then over a limit.
func (h *History) changed(e *entry) {
	h.revision++
	e.revision = h.revision
	sandbox := e.sandbox
	sandbox.tenant.entries.MoveToBack(e.place)
	h.charge(e, e.size())
	for len(sandbox.entries) > maxSandboxEntries || sandbox.size > maxSandboxHistory {
		// What is still running outlasts what has ended, however old it is.
		ended := slices.IndexFunc(sandbox.entries, func(e *entry) bool { return e.stop == nil })
		h.drop(sandbox.entries[max(0, ended)])
	}
	for tenant := sandbox.tenant; tenant.size > maxTenantHistory; {
		oldest := tenant.entries.Front()
		for place := oldest; place != nil; place = place.Next() {
			if place.Value.(*entry).stop == nil {
				oldest = place
				break
			}
		}
		h.drop(oldest.Value.(*entry))
	}
}

func (h *History) charge(e *entry, size int) {
	growth := size - e.charged
	e.charged = size
	e.sandbox.size += growth
	e.sandbox.tenant.size += growth
}

func (h *History) drop(e *entry) {
	h.charge(e, 0)
	sandbox := e.sandbox
	sandbox.tenant.entries.Remove(e.place)
	at := slices.Index(sandbox.entries, e)
	sandbox.entries = slices.Delete(sandbox.entries, at, at+1)
	sandbox.dropped++
	*e = entry{sandbox: sandbox} // a call that is still running holds on to it
}

// historyChanges brings a reader's copy of a sandbox's history up to date.
type historyChanges struct {
	Revision int64       `json:"revision"`
	Kept     []int64     `json:"kept"`
	Changed  []entryView `json:"changed"`
	Dropped  int         `json:"dropped"`
}

// since returns what has changed after a revision, or nil if there is no history.
func (h *History) since(tenant, id string, revision int64) *historyChanges {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	sandbox := h.find(tenant, id)
	changes := &historyChanges{Kept: []int64{}, Changed: []entryView{}, Dropped: sandbox.dropped}
	for _, e := range sandbox.entries {
		changes.Kept = append(changes.Kept, e.ID)
		changes.Revision = max(changes.Revision, e.revision)
		if e.revision > revision {
			changes.Changed = append(changes.Changed, e.view())
		}
	}
	return changes
}

// activity returns how many calls a sandbox is running, and how its last one ended.
func (h *History) activity(tenant, id string) (running int, last cellar.Status) {
	if h == nil {
		return 0, ""
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	sandbox := h.find(tenant, id)
	return sandbox.running, sandbox.last
}

// stop interrupts a call, and reports whether it was running.
func (h *History) stop(tenant, id string, call int64) bool {
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.find(tenant, id).entries {
		if e.ID == call && e.stop != nil {
			e.stop()
			return true
		}
	}
	return false
}

func (h *History) find(tenant, id string) sandboxHistory {
	if tenant := h.tenants[tenant]; tenant != nil && tenant.sandboxes[id] != nil {
		return *tenant.sandboxes[id]
	}
	return sandboxHistory{}
}

// Size returns how many sandboxes have a history, and the bytes that those take.
func (h *History) Size() (sandboxes, bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, tenant := range h.tenants {
		sandboxes, bytes = sandboxes+len(tenant.sandboxes), bytes+tenant.size
	}
	return sandboxes, bytes
}
