package native

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestMntDataIsTheWorkspaceUnlessAMountIsThere(t *testing.T) {
	_, manager := bare(t)
	for guest, same := range map[string]bool{"": true, "/data": true, "/mnt/other": true, "/mnt": false, "/mnt/data": false, "/mnt/data/in": false} {
		var spec cellar.Spec
		if guest != "" {
			spec.Mounts = []cellar.Mount{{Host: t.TempDir(), Guest: guest}}
		}
		sandbox := open(t, manager, spec)
		got := value(t, sandbox, "import os\nopen('mark', 'w').close()\nos.path.exists('/mnt/data/mark')")
		if _, err := sandbox.StatFile(t.Context(), "/mnt/data/mark"); (got == "True") != same || (err == nil) != same {
			t.Errorf("with a mount at %q, the cell says %s and StatFile %v", guest, got, err)
		}
	}
}

func TestSysTellsOfTheCoresAndNothingElse(t *testing.T) {
	if _, err := os.Stat("/usr/bin/lscpu"); err != nil {
		testenv.Unavailable(t, "%v", err)
	}
	cores, err := exec.Command("/usr/bin/lscpu", "--parse=cpu,core,socket").Output()
	if err != nil {
		t.Fatal(err)
	}
	_, manager := bare(t)
	for _, spec := range []cellar.Spec{{}, {Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data"}}}} {
		sandbox := open(t, manager, spec)
		if result := run(t, sandbox, "!lscpu --parse=cpu,core,socket"); result.Stdout != string(cores) || result.Stderr != "" {
			t.Errorf("lscpu printed %s%s, and on the host %s", result.Stdout, result.Stderr, cores)
		}
		code := fmt.Sprintf("import os\nsorted(os.listdir('/sys')), os.listdir(%q), os.access(%[1]q, os.W_OK)", "/sys/devices/system/cpu/cpu0")
		if got := value(t, sandbox, code); got != "(['block', 'class', 'devices'], ['topology'], False)" {
			t.Errorf("got %s", got)
		}
	}
}

func TestGitCommitsWithNoIdentityAndPrefersAnyOther(t *testing.T) {
	if _, err := os.Stat("/usr/bin/git"); err != nil {
		testenv.Unavailable(t, "%v", err)
	}
	_, manager := bare(t)
	result := run(t, open(t, manager, cellar.Spec{}), `%%bash
git init -q -b main && git commit -q --allow-empty -m one
git config --global user.name Ann && git commit -q --allow-empty -m two
git log --format=%an`)
	if result.Stdout != "Ann\nuser\n" || result.Stderr != "" {
		t.Errorf("git printed %s%s", result.Stdout, result.Stderr)
	}
}
