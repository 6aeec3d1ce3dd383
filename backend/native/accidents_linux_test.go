package native

import (
	"errors"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestACommandHoldsOnlyItsStandardStreams(t *testing.T) {
	_, manager := bare(t)
	result, err := open(t, manager, cellar.Spec{}).Shell(t.Context(), "ls /proc/$$/fd; true")
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(result.Stdout), " "); got != "0 1 2" {
		t.Errorf("the command has descriptors %q", got)
	}
}

func TestAccidentsLeaveTheSandboxRunning(t *testing.T) {
	_, manager := bare(t)
	for name, accident := range map[string]func(*testing.T, *cellar.Sandbox){
		"a listing too long for one frame": func(t *testing.T, sandbox *cellar.Sandbox) {
			result := run(t, sandbox, `import os
for _ in range(40): os.mkdir('\x01' * 255); os.chdir('\x01' * 255)
for n in range(600): open(str(n), 'w').close()`)
			if result.Status != cellar.StatusOK {
				t.Errorf("got %s", result.Status)
			}
			if _, err := sandbox.ListFiles(t.Context(), ".", 0); !errors.Is(err, cellar.ErrInvalid) {
				t.Errorf("got %v, want a refusal", err)
			}
		},
		"a process whose name has a line break": func(t *testing.T, sandbox *cellar.Sandbox) {
			value(t, sandbox, `import time; open('/proc/self/comm', 'wb', 0).write(b'a\rRss'); time.sleep(0.05)`)
		},
		"a long command that takes away the right to remove it": func(t *testing.T, sandbox *cellar.Sandbox) {
			result, err := sandbox.Shell(t.Context(), "chmod 500 $VIRTUAL_ENV #"+strings.Repeat("x", 200_000))
			if err != nil || result.Status != cellar.StatusOK {
				t.Errorf("got %+v, %v", result, err)
			}
		},
		"a deleted package layer": func(t *testing.T, sandbox *cellar.Sandbox) {
			value(t, sandbox, "import shutil, sys; shutil.rmtree(sys.prefix + '/lib')")
			if err := sandbox.Kernel("").Restart(t.Context()); err != nil {
				t.Error(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			sandbox := open(t, manager, cellar.Spec{})
			accident(t, sandbox)
			if got := value(t, sandbox, "6 * 7"); got != "42" {
				t.Errorf("got %s", got)
			}
		})
	}
}
