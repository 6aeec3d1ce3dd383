package cellar

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/cellar/cellar/internal/snapshots"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// storedState is the record of a saved sandbox or a snapshot. Its JSON is a stored format, so it only gains fields.
type storedState struct {
	ID      string    `json:"id"`
	Key     string    `json:"key,omitempty"`
	Created time.Time `json:"created"`
	// Spec is the caller's own, without the manager's defaults, so that the next manager's apply.
	Spec     storedSpec    `json:"spec"`
	TTL      time.Duration `json:"ttl"`
	Deadline time.Time     `json:"deadline,omitzero"`
	// Name and Source, the id of its sandbox, are a snapshot's.
	Name   string `json:"name,omitempty"`
	Source string `json:"source,omitempty"`

	contents
	// FromSnapshot says that the contents are a snapshot's, whose files replace those of a lasting workspace.
	FromSnapshot bool `json:"from_snapshot,omitempty"`
	// News and Loss are what the sandbox's results have yet to say.
	News *news  `json:"news,omitempty"`
	Loss string `json:"loss,omitempty"`

	expires time.Time
	parts   map[string]int64
}

// contents is what a state holds. It is all zero for a sandbox that is as new.
type contents struct {
	// Manifest names the part that holds Saved.Manifest.
	Manifest string   `json:"manifest,omitempty"`
	Missing  []string `json:"missing,omitempty"`
	Commands []string `json:"commands,omitempty"`
	// Cells has the number of each kernel's last cell.
	Cells   map[string]int `json:"cells,omitempty"`
	Runtime Runtime        `json:"runtime,omitzero"`
	// FileBytes is the disk that a restore needs, up to the limit that the sandbox had.
	FileBytes int64 `json:"file_bytes,omitempty"`
	// OwnWorkspace says that the workspace was no lasting one, so that only this state has its files.
	OwnWorkspace bool `json:"own_workspace,omitempty"`
}

// storedSpec has every field of a Spec, by its Go name. One that must not reach the disk needs the tag `json:"-"`.
type storedSpec struct {
	Spec
	Functions []declaration `json:",omitempty"`
}

type declaration struct {
	Name, Description string
	Schema            json.RawMessage `json:",omitempty"`
}

// describe returns the sandbox's record, with none of what a save adds.
func (s *Sandbox) describe() *storedState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := &storedState{
		ID: s.request.ID, Key: s.request.Key, Created: s.created, Spec: storedSpec{Spec: s.latest().own},
		TTL: s.ttl, Deadline: s.deadline, News: s.news.Clone(), expires: s.withinLife(time.Now().Add(s.manager.config.Retention)),
	}
	state.Spec.Snapshot = ""
	for _, function := range s.request.own.Functions {
		state.Spec.Functions = append(state.Spec.Functions, declaration{function.Name, function.Description, function.Schema})
	}
	if s.replaced.untold {
		state.Loss = s.replaced.why().Error()
	}
	for name, kernel := range s.kernels {
		if kernel.started {
			if state.Cells == nil {
				state.Cells = map[string]int{}
			}
			state.Cells[name] = kernel.cell
		}
	}
	return state
}

func readState(folder *snapshots.Folder) (*storedState, error) {
	record, err := folder.Read()
	if err != nil {
		return nil, storeError(err)
	}
	state := &storedState{expires: record.Expires, parts: record.Parts}
	if err := json.Unmarshal(record.About, state); err != nil {
		return nil, errorf(ErrDamaged, "the saved state is damaged: %v", err)
	}
	return state, nil
}

func (state *storedState) record() snapshots.Record {
	about, _ := json.Marshal(state) // the schemas in it have been checked
	return snapshots.Record{Expires: state.expires, Parts: state.parts, About: about}
}

// write leaves the folder as it was if it fails.
func (state *storedState) write(folder *snapshots.Folder) error {
	err := folder.Write(state.record())
	if err != nil {
		folder.Abandon()
	}
	return err
}

// copy writes the state to a folder, with the parts that another has.
func (state *storedState) copy(from, to *snapshots.Folder) error {
	if err := to.Link(from, state.record()); err != nil {
		return err
	}
	return state.write(to)
}

// expired reports whether the state has passed its time, with no process running it.
func (state *storedState) expired(folder *snapshots.Folder) bool {
	if time.Now().Before(state.expires) || folder.Held() {
		return false
	}
	defer folder.Release()
	for range 20 { // a sweep holds it too, for as long as deleting takes
		if !errors.Is(folder.Hold(), snapshots.ErrHeld) {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

// saved returns what the back end gave.
func (state *storedState) saved(folder *snapshots.Folder) (Saved, error) {
	file, err := folder.Open(state.Manifest)
	if err != nil {
		return Saved{}, storeError(err)
	}
	defer func() { _ = file.Close() }()
	manifest, err := io.ReadAll(file)
	return Saved{Manifest: manifest, Missing: state.Missing, Commands: state.Commands}, err
}

// checkRoom fails if the files cannot fit a sandbox with these limits.
func (c *contents) checkRoom(limits *Limits) error {
	if c.FileBytes <= limits.Disk {
		return nil
	}
	return errorf(ErrDiskFull, "the saved files take %s, and the sandbox's disk holds %s: use a sandbox with a higher Limits.Disk",
		bytesize.Format(c.FileBytes), bytesize.Format(limits.Disk))
}

// missing names what is lost when only the state is left.
func (c *contents) missing() []string { return snapshots.Lost(c.Missing, c.Commands) }

func (state *storedState) snapshot() Snapshot {
	return Snapshot{
		ID: state.ID, Name: state.Name, Sandbox: state.Source, Key: state.Key, Environment: state.Spec.Environment, Metadata: state.Spec.Metadata,
		Created: state.Created, Expires: state.expires, Size: snapshots.Record{Parts: state.parts}.Size(), Missing: state.Missing,
	}
}

// info describes a paused sandbox that the manager does not hold.
func (state *storedState) info(m *Manager) Info {
	spec := state.Spec.over(m.Spec())
	spec.Limits.TTL = state.TTL
	return Info{
		ID: state.ID, Key: state.Key, Tenant: m.tenant, Backend: m.capabilities.Name, Environment: spec.Environment, Metadata: spec.Metadata,
		Created: state.Created, Expires: state.expires, Paused: true, Deadline: state.Deadline, Limits: spec.Limits, Unenforced: m.capabilities.Unenforced(),
	}
}

// runtime is what Inspect gives while the sandbox is paused.
func (c *contents) runtime() Runtime {
	runtime, kernels := c.Runtime, slices.Sorted(maps.Keys(c.Cells))
	age := func(name string) uint { return uint(slices.Index(runtime.Kernels, name)) } // one that it lacks comes last
	slices.SortStableFunc(kernels, func(a, b string) int { return cmp.Compare(age(a), age(b)) })
	runtime.Kernels = kernels
	return runtime
}
