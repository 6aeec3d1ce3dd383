package cellar_test

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

const mebibyte = 1 << 20

// lastingRig has a disk limit of 4 MiB. resize sets the size of the one file in key's workspace.
func lastingRig(t *testing.T) (r *rig, resize func(mebibytes int64)) {
	config := withLimits(cellar.Limits{Disk: 4 * mebibyte})
	config.WorkspaceDir = t.TempDir()
	r = newRig(t, config)
	r.sandbox("key")
	path := filepath.Join(r.fake.Sandboxes()[0].Request.Workspace, "file")
	must(t, os.WriteFile(path, nil, 0o600))
	return r, func(mebibytes int64) { must(t, os.Truncate(path, mebibytes*mebibyte)) }
}

func TestEachKeyAndTenantHasAFolderOfItsOwn(t *testing.T) {
	parent := t.TempDir()
	r, seen := newRig(t, cellar.Config{WorkspaceDir: parent}), map[string]bool{}
	for _, tenant := range []string{"", "a"} {
		for _, key := range []string{"ab", "b", "B", "..", "../b", "a/b", "a_b", strings.Repeat("語", 170)} {
			path, err := r.Tenant(tenant, 0).WorkspacePath(key)
			must(t, err)
			if filepath.Dir(path) != parent || seen[strings.ToLower(path)] {
				t.Errorf("tenant %q and key %q get %s", tenant, key, path)
			}
			seen[strings.ToLower(path)] = true
		}
	}
	path, _ := r.WorkspacePath("chat/1")
	wantEqual(t, "the name that stored workspaces depend on", filepath.Base(path), "chat_1-71fa0043b18cd77a92f1791e2c01e50e")
	wantError(t, second(newRig(t, cellar.Config{}).WorkspacePath("key")), cellar.ErrInvalid)
}

func TestAWorkspaceOutlastsItsSandboxUntilItIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := lastingRig(t)
		pass(time.Hour)
		wantParts(t, r.run("key", "").Hint, "files remain")
		folder := r.fake.Sandboxes()[1].Request.Workspace
		must(t, second(os.Stat(filepath.Join(folder, "file"))))
		must(t, r.RemoveWorkspace(t.Context(), "key"))
		wantError(t, r.fake.Sandboxes()[1].Err(), cellar.ErrClosed)
		wantError(t, second(os.Stat(folder)), fs.ErrNotExist)
	})
}

func TestCodeThatGrowsAWorkspacePastItsLimitIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, resize := lastingRig(t)
		during := func(mebibytes int64) *cellar.Result {
			running := start(t.Context(), r.sandbox("key").Kernel(""), "hang")
			resize(mebibytes)
			return running.wait(t)
		}
		wantOutcome(t, during(3), cellar.StatusTimeout, cellar.StateKept)
		wantError(t, r.sandbox("key").WriteFile(t.Context(), "more", bytes.NewReader(make([]byte, 2*mebibyte))), cellar.ErrDiskFull, "4 MiB")
		wantOutcome(t, during(6), cellar.StatusError, cellar.StateKept, "disk limit of 4 MiB")
		wantOutcome(t, during(5), cellar.StatusTimeout, cellar.StateKept)
		wantOutcome(t, during(9), cellar.StatusError, cellar.StateKept)
		wantOutcome(t, during(10), cellar.StatusCrashed, cellar.StateLost, "kept writing")
	})
}

func TestAQuickCellIsToldOfAFullWorkspaceAndTheNextIsSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, resize := lastingRig(t)
		r.fake.Handle("write", func(context.Context, cellartest.Call) (cellar.Result, error) {
			resize(5)
			return cellar.Result{Files: []cellar.File{{Path: "file", Size: 5 * mebibyte}}}, nil
		})
		wantOutcome(t, r.run("key", "write"), cellar.StatusOK, cellar.StateKept, "over its disk limit")
		wantOutcome(t, r.run("key", "hang"), cellar.StatusTimeout, cellar.StateKept)
	})
}

func TestABackgroundWriterEndsItsSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, resize := lastingRig(t)
		sandbox := r.sandbox("key")
		pass(time.Minute)
		resize(5)
		pass(2 * time.Second)
		wantError(t, second(sandbox.Run(t.Context(), "")), cellar.ErrLost, "disk limit")
	})
}
