package cellar_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// bubble runs a test on a fake clock, with a cache of its own for a temporary store.
func bubble(t *testing.T, test func(*testing.T)) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	synctest.Test(t, test)
}

func put(t *testing.T, s *cellar.Sandbox, name, content string) {
	t.Helper()
	must(t, s.WriteFile(t.Context(), name, strings.NewReader(content)))
}

// get returns "" for a file that is not there.
func get(t *testing.T, s *cellar.Sandbox, name string) string {
	t.Helper()
	reader, err := s.ReadFile(t.Context(), name)
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	must(t, err)
	content, err := io.ReadAll(reader)
	must(t, errors.Join(err, reader.Close()))
	return string(content)
}

func snapshotOf(t *testing.T, s *cellar.Sandbox, name string) cellar.Snapshot {
	t.Helper()
	snapshot, err := s.Snapshot(t.Context(), name)
	must(t, err)
	return snapshot
}

func (r *rig) liveInstances() (live int) {
	for _, sandbox := range r.fake.Sandboxes() {
		if sandbox.Err() == nil {
			live++
		}
	}
	return live
}

// holding returns the files below dir that have the text in them.
func holding(t *testing.T, dir, text string) (paths []string) {
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func damage(t *testing.T, dir, text string) {
	paths := holding(t, dir, text)
	if len(paths) == 0 {
		t.Fatalf("nothing stored holds %q", text)
	}
	must(t, errors.Join(os.Chmod(paths[0], 0o600), os.WriteFile(paths[0], []byte("something else"), 0o600)))
}

// crashed copies a state folder, as the next process would find it if this one were killed now.
func crashed(t *testing.T, dir string) string {
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func TestRollbackForkAndFromSnapshot(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		s, _, err := r.Open(t.Context(), "key", cellar.Spec{
			Env: map[string]string{"A": "1"}, Network: cellar.Network{Allow: []string{"example.com"}}, Metadata: map[string]string{"user": "1"},
		})
		must(t, err)
		put(t, s, "a", "first")
		r.run("key", "")
		snapshot := snapshotOf(t, s, "loaded")
		wantEqual(t, "its source", snapshot.Sandbox+snapshot.Key, s.ID()+"key")
		put(t, s, "a", "second")
		put(t, s, "b", "new")
		r.run("key", "")

		forks, err := s.Fork(t.Context(), 3)
		must(t, err)
		put(t, forks[0], "a", "a fork's")
		hanging := start(t.Context(), s.Kernel(""), "hang")
		must(t, s.Rollback(t.Context(), snapshot.ID))
		wantOutcome(t, hanging.wait(t), cellar.StatusCancelled, cellar.StateRestored, "rolled back")
		wantEqual(t, "the files", get(t, s, "a")+get(t, s, "b"), "first")
		result := r.run("key", "")
		wantOutcome(t, result, cellar.StatusOK, cellar.StateKept)
		wantEqual(t, "the cell", result.Cell, 2)

		must(t, s.Close())
		wantEqual(t, "a fork's file", get(t, forks[1], "a"), "second")
		wantEqual(t, "a fork's network", forks[1].Spec().Network.Enabled(), true)
		wantEqual(t, "a fork's key and metadata", forks[1].Info().Key+forks[1].Info().Metadata["user"], "1")

		copied, _, err := r.Open(t.Context(), "other", cellar.Spec{Snapshot: "loaded"})
		must(t, err)
		wantEqual(t, "a copy's file and variable", get(t, copied, "a")+copied.Spec().Env["A"], "first1")
		wantEqual(t, "a copy's network", copied.Spec().Network.Enabled(), false)

		all, err := r.Snapshots(t.Context())
		must(t, err)
		wantEqual(t, "the snapshots", len(all), 1)
		_, _, err = r.Tenant("other", 0).Open(t.Context(), "", cellar.Spec{Snapshot: snapshot.ID})
		wantError(t, err, cellar.ErrNoSnapshot)
		must(t, r.DeleteSnapshot(t.Context(), snapshot.ID))
		wantError(t, copied.Rollback(t.Context(), snapshot.ID), cellar.ErrNoSnapshot, snapshot.ID)
		must(t, copied.Pause(t.Context()))
		wantEqual(t, "a copy's file, with the snapshot gone", get(t, copied, "a"), "first")
	})
}

func TestForksAreAllOrNone(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{MaxSandboxes: 3})
		wantError(t, second(r.sandbox("key").Fork(t.Context(), 3)), cellar.ErrFull)
		wantEqual(t, "the live instances", r.liveInstances(), 1)
		wantError(t, second(r.sandbox("key").Fork(t.Context(), 0)), cellar.ErrInvalid)
	})
}

func TestASnapshotIsTakenBetweenCells(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		r.fake.Handle("write", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
			call.Sandbox.SetFile("a", []byte("half"))
			time.Sleep(time.Second)
			call.Sandbox.SetFile("a", []byte(call.Code))
			return cellar.Result{}, nil
		})
		s := r.sandbox("key")
		start(t.Context(), s.Kernel(""), "write 1")
		queued := start(t.Context(), s.Kernel(""), "write 2")
		snapshot := snapshotOf(t, s, "")
		queued.wait(t)
		must(t, s.Rollback(t.Context(), snapshot.ID))
		wantEqual(t, "the file", get(t, s, "a"), "write 1")
	})
}

// endlessSaves is a back end whose saves go on until they are cancelled.
type endlessSaves struct{ *cellartest.Fake }

func (b endlessSaves) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	instance, err := b.Fake.Create(ctx, request)
	return endlessSave{instance}, err
}

type endlessSave struct{ cellar.Instance }

func (endlessSave) Save(ctx context.Context, _ cellar.PartWriter) (cellar.Saved, error) {
	<-ctx.Done()
	return cellar.Saved{}, ctx.Err()
}

func TestASaveThatAnEndingCutsOffGivesItsCause(t *testing.T) {
	for name, save := range map[string]func(context.Context, *cellar.Sandbox) error{
		"pause": func(ctx context.Context, s *cellar.Sandbox) error { return s.Pause(ctx) },
		"snapshot": func(ctx context.Context, s *cellar.Sandbox) error {
			_, err := s.Snapshot(ctx, "")
			return err
		},
	} {
		bubble(t, func(t *testing.T) {
			fake := &cellartest.Fake{}
			s := rigOn(t, endlessSaves{fake}, fake, cellar.Config{}).sandbox("key")
			put(t, s, "a", "text")
			time.AfterFunc(time.Second, func() { _ = s.Close() })
			if err := save(t.Context(), s); !errors.Is(err, cellar.ErrClosed) {
				t.Errorf("the %s gave %v, and not that the sandbox was closed", name, err)
			}
		})
	}
}

func TestAPausedSandboxHoldsNothingAndResumesOnUse(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var events []cellar.EventKind
		r := newRig(t, cellar.Config{MaxSandboxes: 1, OnEvent: func(event cellar.Event) {
			if event.Sandbox.Key == "key" {
				events = append(events, event.Kind)
			}
		}})
		s := r.sandbox("key")
		put(t, s, "a", "kept")
		r.run("key", "")
		must(t, s.Pause(t.Context()))
		must(t, s.Pause(t.Context()))
		time.Sleep(24 * time.Hour)

		runtime, err := s.Inspect(t.Context())
		must(t, errors.Join(err, second(s.Usage(t.Context())), second(s.Snapshot(t.Context(), ""))))
		wantEqual(t, "the runtime", runtime.Python+runtime.Kernels[0], "3.12.0default")
		wantError(t, second(s.Peek().StatFile(t.Context(), "a")), cellar.ErrPaused)
		wantEqual(t, "paused", s.Info().Paused, true)
		wantEqual(t, "the live instances", r.liveInstances(), 0)

		other := r.sandbox("other")
		wantError(t, second(s.Run(t.Context(), "")), cellar.ErrFull)
		must(t, other.Close())
		r.fake.FailCreate(cellar.ErrLost)
		if _, err := s.Run(t.Context(), ""); err == nil || errors.Is(err, cellar.ErrLost) {
			t.Fatalf("a resume that failed gave %v", err)
		}
		r.fake.FailCreate(nil)

		result := r.run("key", "")
		wantOutcome(t, result, cellar.StatusOK, cellar.StateKept)
		wantEqual(t, "the cell and the hint", result.Cell == 2 && result.Hint == "", true)
		wantEqual(t, "the file", get(t, s, "a"), "kept")
		if want := []cellar.EventKind{cellar.EventMade, cellar.EventPaused, cellar.EventResumed}; !slices.Equal(events, want) {
			t.Errorf("the events are %v, want %v", events, want)
		}
	})
}

func TestAutoPauseAndRetention(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{Retention: 48 * time.Hour, MaxSandboxes: 1, Spec: cellar.Spec{AutoPause: true}})
		s := r.sandbox("key")
		put(t, s, "a", "kept")
		time.Sleep(time.Hour)
		wantEqual(t, "paused at the TTL", s.Info().Paused, true)

		other := r.sandbox("other")
		must(t, s.SetDeadline(time.Now().Add(time.Second)))
		wantEqual(t, "paused to make room for a resume", other.Info().Paused, true)
		wantOutcome(t, r.run("key", "hang"), cellar.StatusTimeout, cellar.StateKept)
		synctest.Wait()
		wantEqual(t, "paused at the deadline", s.Info().Paused, true)
		wantEqual(t, "the file", get(t, s, "a"), "kept")

		time.Sleep(50 * time.Hour)
		wantError(t, second(r.Get(t.Context(), s.ID())), cellar.ErrExpired, "paused")
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateLost, "new sandbox")
	})
}

func TestCommandsAreFrozenOrNamed(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{MaxSandboxes: 1})
		s := r.sandbox("key")
		server, err := s.Start(t.Context(), "hang server")
		must(t, errors.Join(err, s.Pause(t.Context())))
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)
		wantEqual(t, "the commands after a resume", len(s.Commands()), 1)

		must(t, s.Pause(t.Context()))
		must(t, r.sandbox("other").Close()) // which needs its place
		<-server.Done()
		result := r.run("key", "")
		wantOutcome(t, result, cellar.StatusOK, cellar.StateRestored, "hang server")
		wantParts(t, result.Recovery.Missing[0], "hang server")
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)
	})
}

func TestTheNextManagerHasTheSandboxes(t *testing.T) {
	bubble(t, func(t *testing.T) {
		config := cellar.Config{StateDir: t.TempDir()}
		first := newRig(t, config)
		answer := func(text string) []cellar.Function {
			return []cellar.Function{{Name: "ask", Call: func(context.Context, json.RawMessage) (any, error) { return text, nil }}}
		}
		s, _, err := first.Tenant("team", 0).Open(t.Context(), "key", cellar.Spec{Functions: answer("old"), Metadata: map[string]string{"user": "1"}})
		must(t, err)
		put(t, s, "a", "kept")
		must(t, second(s.Start(t.Context(), "hang server")))
		snapshot := snapshotOf(t, s, "")
		hanging := start(t.Context(), s.Kernel(""), "hang")
		closed := first.sandbox("closed")
		must(t, errors.Join(closed.Close(), first.Close()))
		wantOutcome(t, hanging.wait(t), cellar.StatusCancelled, hanging.result.State, "saved")

		config.Spec.Network.Allow = []string{"example.com"}
		next := newRig(t, config)
		team := next.Tenant("team", 0)
		infos, err := team.List(t.Context())
		must(t, err)
		wantEqual(t, "the listing", len(infos) == 1 && infos[0].Paused && infos[0].Metadata["user"] == "1", true)
		wantError(t, second(next.Get(t.Context(), s.ID())), cellar.ErrNotFound)
		wantOutcome(t, next.run("closed", ""), cellar.StatusOK, cellar.StateKept)

		again, err := team.Get(t.Context(), s.ID())
		must(t, err)
		wantEqual(t, "today's network", again.Spec().Network.Enabled(), true)
		call := again.Spec().Functions[0].Call
		_, err = call(t.Context(), nil)
		wantParts(t, err.Error(), "ask")
		byKey, created, err := team.Open(t.Context(), "key", cellar.Spec{Functions: answer("new")})
		must(t, err)
		wantEqual(t, "the same sandbox", byKey == again && !created, true)
		value, err := call(t.Context(), nil)
		must(t, err)
		wantEqual(t, "the function's answer", value, any("new"))

		result, err := again.Run(t.Context(), "")
		must(t, err)
		wantOutcome(t, result, cellar.StatusOK, cellar.StateRestored, "hang server")
		wantEqual(t, "a word of a crash", strings.Contains(result.Hint, "unexpectedly"), false)
		wantEqual(t, "the file", get(t, again, "a"), "kept")
		must(t, again.Rollback(t.Context(), snapshot.ID))
	})
}

func TestReviseCanRefuseAStoredSandbox(t *testing.T) {
	bubble(t, func(t *testing.T) {
		config := cellar.Config{StateDir: t.TempDir()}
		first := newRig(t, config)
		id := first.sandbox("key").ID()
		must(t, first.Close())
		next := newRig(t, config)
		next.Revise(func(cellar.Spec) (cellar.Spec, error) { return cellar.Spec{}, cellar.ErrInvalid })
		s, err := next.Get(t.Context(), id)
		must(t, err)
		wantError(t, second(s.Run(t.Context(), "")), cellar.ErrInvalid, "today's settings")
		must(t, s.Close())
		wantOutcome(t, next.run("key", ""), cellar.StatusOK, cellar.StateKept)
	})
}

func TestAKillLosesOnlyTheLastSecondsAndSaysSo(t *testing.T) {
	bubble(t, func(t *testing.T) {
		dir := t.TempDir()
		r := newRig(t, cellar.Config{StateDir: dir})
		s := r.sandbox("key")
		put(t, s, "a", "saved")
		r.run("key", "")
		early := newRig(t, cellar.Config{StateDir: crashed(t, dir)})
		wantOutcome(t, early.run("key", ""), cellar.StatusOK, cellar.StateLost, "before it had been saved")

		time.Sleep(3 * time.Second)
		whole := newRig(t, cellar.Config{StateDir: crashed(t, dir)})
		wantOutcome(t, whole.run("key", ""), cellar.StatusOK, cellar.StateKept)

		r.run("key", "")
		put(t, s, "a", "unsaved")
		behind := newRig(t, cellar.Config{StateDir: crashed(t, dir)})
		must(t, behind.sandbox("key").Renew(t.Context(), 0))
		must(t, behind.sandbox("key").Pause(t.Context())) // the news outlasts a pause
		result := behind.run("key", "")
		wantOutcome(t, result, cellar.StatusOK, cellar.StateRestored, "after cell 1")
		wantEqual(t, "the cell", result.Recovery.AfterCell, 1)
		wantEqual(t, "the file", get(t, behind.sandbox("key"), "a"), "saved")

		r.fake.Sandboxes()[0].Kill()
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateRestored, "after cell 1")
		wantEqual(t, "the id of a sandbox that died", r.sandbox("key").ID(), s.ID())
		r.fake.Sandboxes()[1].Kill()
		must(t, second(r.Get(t.Context(), s.ID())))
	})
}

func TestALongCommandHoldsUpNoSaveInTheBackground(t *testing.T) {
	bubble(t, func(t *testing.T) {
		dir := t.TempDir()
		s := newRig(t, cellar.Config{StateDir: dir}).sandbox("key")
		go func() { _, _ = s.Shell(t.Context(), "hang") }()
		put(t, s, "a", "saved")
		time.Sleep(3 * time.Second)
		wantEqual(t, "the file", get(t, newRig(t, cellar.Config{StateDir: crashed(t, dir)}).sandbox("key"), "a"), "saved")
	})
}

func TestASandboxThatGoesOnByItselfIsSavedAgainAndAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		dir := t.TempDir()
		r := newRig(t, cellar.Config{StateDir: dir})
		r.run("key", "")
		_, err := r.sandbox("key").Start(t.Context(), "hang")
		must(t, err)
		time.Sleep(time.Minute)
		r.fake.Sandboxes()[0].SetFile("a", []byte("written later"))
		time.Sleep(11 * time.Second)
		next := newRig(t, cellar.Config{StateDir: crashed(t, dir)})
		wantOutcome(t, next.run("key", ""), cellar.StatusOK, cellar.StateRestored, "stopped unexpectedly")
		wantEqual(t, "the file", get(t, next.sandbox("key"), "a"), "written later")
	})
}

func TestAClosedNetworkStaysClosedAfterAKill(t *testing.T) {
	bubble(t, func(t *testing.T) {
		dir := t.TempDir()
		s, _, err := newRig(t, cellar.Config{StateDir: dir}).Open(t.Context(), "key", cellar.Spec{Network: cellar.Network{Allow: []string{"a.example.com"}}})
		must(t, err)
		isOpen := func() bool {
			return newRig(t, cellar.Config{StateDir: crashed(t, dir)}).sandbox("key").Spec().Network.Enabled()
		}
		wantEqual(t, "the network before", isOpen(), true)
		must(t, s.SetNetwork(t.Context(), cellar.Network{}))
		wantEqual(t, "the network after", isOpen(), false)
	})
}

func TestALaterDeadlineHoldsAfterAKill(t *testing.T) {
	bubble(t, func(t *testing.T) {
		dir := t.TempDir()
		s := newRig(t, cellar.Config{StateDir: dir}).sandbox("key")
		put(t, s, "a", "kept")
		must(t, s.SetDeadline(time.Now().Add(time.Minute)))
		time.Sleep(10 * time.Second)
		must(t, s.SetDeadline(time.Now().Add(time.Hour)))
		left := crashed(t, dir)
		time.Sleep(2 * time.Minute)
		wantEqual(t, "the file", get(t, newRig(t, cellar.Config{StateDir: left}).sandbox("key"), "a"), "kept")
	})
}

func TestARollbackByNamePrefersItsOwnSnapshot(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		for _, key := range []string{"first", "second"} {
			put(t, r.sandbox(key), "owner", key)
			snapshotOf(t, r.sandbox(key), "before")
			time.Sleep(time.Second)
		}
		for key, want := range map[string]string{"first": "first", "second": "second", "third": "second"} {
			must(t, r.sandbox(key).Rollback(t.Context(), "before"))
			wantEqual(t, "the owner of the file in "+key, get(t, r.sandbox(key), "owner"), want)
		}
	})
}

func TestFilesThatALastingWorkspaceHidesAreNamedAndKept(t *testing.T) {
	dir := t.TempDir()
	first := newRig(t, cellar.Config{StateDir: dir})
	put(t, first.sandbox("key"), "a", "saved")
	must(t, first.Close())
	r := newRig(t, cellar.Config{StateDir: dir, WorkspaceDir: t.TempDir()})
	workspace, _ := r.WorkspacePath("key")
	must(t, errors.Join(os.Mkdir(workspace, 0o700), os.WriteFile(filepath.Join(workspace, "b"), nil, 0o600)))
	wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateRestored, "lasting workspace has others")
	s := r.sandbox("key")
	must(t, s.Rollback(t.Context(), "before-"+s.ID()))
	wantEqual(t, "the file", get(t, s, "a"), "saved")
}

func TestAResetDropsTheSavedState(t *testing.T) {
	for _, paused := range []bool{false, true} {
		bubble(t, func(t *testing.T) {
			dir := t.TempDir()
			r := newRig(t, cellar.Config{StateDir: dir})
			s := r.sandbox("key")
			put(t, s, "a", "a secret")
			time.Sleep(3 * time.Second)
			if paused {
				must(t, s.Pause(t.Context()))
			}
			wantEqual(t, "stored", len(holding(t, dir, "a secret")) > 0, true)
			must(t, s.Reset(t.Context()))
			wantEqual(t, "stored after the reset", len(holding(t, dir, "a secret")), 0)
			wantEqual(t, "the file", get(t, s, "a"), "")
			wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)
		})
	}
}

func TestTwoManagersShareAStateFolder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		config := cellar.Config{StateDir: t.TempDir()}
		old, next := newRig(t, config), newRig(t, config)
		put(t, old.sandbox("key"), "a", "kept")
		wantError(t, second(next.sandbox("key").Run(t.Context(), "")), cellar.ErrFull, "another process")
		waiting := start(t.Context(), next.sandbox("key").Kernel(""), "")
		must(t, old.Close())
		wantOutcome(t, waiting.wait(t), cellar.StatusOK, cellar.StateKept)
		wantEqual(t, "the file", get(t, next.sandbox("key"), "a"), "kept")
	})
}

func TestAKeyIsToldOfStateThatExpiredWhileNoManagerRan(t *testing.T) {
	bubble(t, func(t *testing.T) {
		config := cellar.Config{StateDir: t.TempDir(), Retention: time.Hour}
		first := newRig(t, config)
		put(t, first.sandbox("key"), "a", "old")
		snapshotOf(t, first.sandbox("key"), "old")
		must(t, first.Close())
		time.Sleep(2 * time.Hour)
		next := newRig(t, config)
		wantOutcome(t, next.run("key", ""), cellar.StatusOK, cellar.StateLost, "expired")
		wantError(t, next.sandbox("key").Rollback(t.Context(), "old"), cellar.ErrNoSnapshot)
		synctest.Wait()
		wantEqual(t, "what is stored", len(holding(t, config.StateDir, `"a":`)), 0)
	})
}

func TestDamageAndAFullStoreHarmNothingElse(t *testing.T) {
	bubble(t, func(t *testing.T) {
		dir := t.TempDir()
		r := newRig(t, cellar.Config{StateDir: dir, StateQuota: 1 << 20})
		s := r.sandbox("key")
		put(t, s, "a", "the older one")
		older := snapshotOf(t, s, "")
		put(t, s, "a", "the damaged one")
		damaged := snapshotOf(t, s, "")
		damage(t, dir, "the damaged one")
		large := strings.Repeat("x", 2<<20)
		put(t, s, "a", large)

		wantError(t, s.Rollback(t.Context(), damaged.ID), cellar.ErrDamaged, "checksum")
		wantError(t, second(s.Snapshot(t.Context(), "")), cellar.ErrDiskFull, "StateQuota")
		wantError(t, s.Pause(t.Context()), cellar.ErrDiskFull)
		time.Sleep(2 * time.Hour) // nor can its TTL pause it
		wantEqual(t, "the live file", get(t, s, "a") == large, true)
		must(t, r.DeleteSnapshot(t.Context(), damaged.ID))
		must(t, s.Rollback(t.Context(), older.ID))
		wantEqual(t, "the older file", get(t, s, "a"), "the older one")

		put(t, s, "a", "the paused one")
		must(t, s.Pause(t.Context()))
		damage(t, dir, "the paused one")
		wantError(t, second(s.Run(t.Context(), "")), cellar.ErrLost, "checksum")
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateLost, "checksum")
	})
}

func TestEraseDeletesAllThatAKeyStored(t *testing.T) {
	bubble(t, func(t *testing.T) {
		config := cellar.Config{StateDir: t.TempDir(), WorkspaceDir: t.TempDir()}
		first := newRig(t, config)
		for _, key := range []string{"erased", "other"} {
			put(t, first.sandbox(key), "a", "the file of "+key)
			snapshotOf(t, first.sandbox(key), "")
		}
		must(t, first.Close())
		next := newRig(t, config)
		must(t, next.Erase(t.Context(), "erased"))
		wantEqual(t, "what is left of it", len(holding(t, config.StateDir, "erased")), 0)
		workspace, _ := next.WorkspacePath("erased")
		wantError(t, second(os.Stat(workspace)), fs.ErrNotExist)
		wantOutcome(t, next.run("erased", ""), cellar.StatusOK, cellar.StateKept)
		wantEqual(t, "the other's file", get(t, next.sandbox("other"), "a"), "the file of other")
	})
}

func TestASnapshotDoesNotReplaceAnotherKeysLastingFiles(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	r := newRig(t, cellar.Config{WorkspaceDir: t.TempDir()})
	snapshot := snapshotOf(t, r.sandbox("key"), "")
	workspace, _ := r.WorkspacePath("other")
	must(t, errors.Join(os.Mkdir(workspace, 0o700), os.WriteFile(filepath.Join(workspace, "a"), nil, 0o600)))
	_, _, err := r.Open(t.Context(), "other", cellar.Spec{Snapshot: snapshot.ID})
	wantError(t, err, cellar.ErrInvalid, "has files")
}

func TestAMountCannotShowTheStateFolder(t *testing.T) {
	top := t.TempDir()
	must(t, errors.Join(os.Mkdir(top+"/data", 0o700), os.Symlink(top, top+"/data/link")))
	for _, dir := range []string{top + "/state", top + "/data/link/state"} {
		r := newRig(t, cellar.Config{StateDir: dir})
		mounting := func(host string) error {
			_, _, err := r.Open(t.Context(), "", cellar.Spec{Mounts: []cellar.Mount{{Host: host, Guest: "/data", ReadOnly: true}}})
			return err
		}
		wantError(t, mounting(top), cellar.ErrInvalid, "saved state")
		wantError(t, mounting(top+"/data/link"), cellar.ErrInvalid, "saved state")
		must(t, mounting(top+"/data"))
		wantError(t, mounting(dir), cellar.ErrInvalid, "saved state")
	}
}
