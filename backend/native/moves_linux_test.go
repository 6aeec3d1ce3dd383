package native

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestAFileIsNotMovedOntoItself(t *testing.T) {
	_, manager := bare(t)
	folder := t.TempDir()
	sandbox := open(t, manager, cellar.Spec{Mounts: []cellar.Mount{{Host: folder, Guest: "/workspace/a"}, {Host: folder, Guest: "/workspace/b"}}})
	value(t, sandbox, "import os; open('a/file', 'w').close(); os.link('a/file', 'a/twin')")
	for _, to := range []string{"b/file", "a/twin"} {
		if err := sandbox.MoveFile(t.Context(), "a/file", to); !errors.Is(err, cellar.ErrInvalid) {
			t.Errorf("the move to %s gave %v", to, err)
		}
	}
	if _, err := os.Stat(folder + "/file"); err != nil {
		t.Error(err)
	}
	if err := sandbox.MoveFile(t.Context(), "a/file", "b/other"); err != nil { // the control
		t.Error(err)
	}
}

func TestABadFolderIsNoReasonToReset(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	value(t, sandbox, "import os; os.symlink('loop', 'loop')")
	for _, folder := range []string{"loop", strings.Repeat("x", 300)} {
		if _, err := sandbox.Shell(t.Context(), "true", cellar.WithDir(folder)); err == nil || !strings.HasSuffix(err.Error(), "name another folder") {
			t.Errorf("starting in %.10s gave %v", folder, err)
		}
	}
}
