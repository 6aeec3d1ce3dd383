package landlock

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/internal/testing/trial"
)

const doomedHostVariable = "CELLAR_TEST_DOOMED_HOST"

// leaveDaemons starts processes that have left their parent and their session, and that ignore what they can.
const leaveDaemons = `import os, signal, time
os.makedirs('kept/deep'); open('kept/deep/file', 'w').close(); os.chmod('kept', 0o500)
for stopped in (False, True):
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork(): os._exit(0)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT): signal.signal(number, signal.SIG_IGN)
        os.write(tell, b'!')
        if stopped: os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(600)
    os.wait(); os.read(ready, 1)`

func runDoomedHost() {
	ctx := context.Background()
	b, err := New(ctx, Config{Environment: cellar.Environment{Python: os.Getenv(doomedHostVariable), Preload: []string{}}})
	if err != nil {
		panic(err)
	}
	sandbox, _, err := cellar.NewManager(b, cellar.Config{}).Open(ctx, "", cellar.Spec{})
	if err != nil {
		panic(err)
	}
	result, err := sandbox.Run(ctx, leaveDaemons)
	fmt.Println(err, result.Status)
	_, _ = os.Stdin.Read(make([]byte, 1))
	os.Exit(1)
}

func wantEnded(t *testing.T, pids []int) {
	t.Helper()
	trial.Eventually(t, "the processes have ended", func() bool { return !slices.ContainsFunc(pids, trial.IsRunning) })
}

func wantEmpty(t *testing.T, store string) {
	t.Helper()
	trial.Eventually(t, "the files are gone", func() bool {
		left, _ := filepath.Glob(store + "/*")
		return len(left) == 0
	})
}

func TestGuardNothingOutlivesAKilledHost(t *testing.T) {
	testenv.NeedLandlock(t)
	cache := t.TempDir()
	host := exec.Command(os.Args[0])
	host.Env = append(os.Environ(), doomedHostVariable+"="+testenv.Python(t), "CELLAR_CACHE_DIR="+cache)
	host.Stderr = os.Stderr
	_, _ = host.StdinPipe()
	output, _ := host.StdoutPipe()
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	said, _ := bufio.NewReader(output).ReadString('\n')
	below := trial.Descendants(host.Process.Pid)
	files, _ := filepath.Glob(cache + "/sandboxes/*/*/workspace/kept/deep/file")
	_ = host.Process.Kill()
	_ = host.Wait()
	if said != "<nil> ok\n" || len(below) < 7 || len(files) != 1 {
		t.Fatalf("the control: the host said %q, and had processes %v and files %v", said, below, files)
	}
	wantEnded(t, below)
	wantEmpty(t, cache+"/sandboxes")
}

func TestGuardNothingOutlivesWhatIsAboveIt(t *testing.T) {
	for depth, name := range []string{"launcher", "template", "broker", "supervisor"} {
		t.Run(name, func(t *testing.T) {
			_, manager := bare(t)
			sandbox := open(t, manager, cellar.Spec{NoRecovery: true})
			value(t, sandbox, leaveDaemons)
			tree := trial.Descendants(os.Getpid())
			if len(tree) != 7 {
				t.Fatalf("the control: the processes are %v", tree)
			}
			if err := syscall.Kill(tree[depth], syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			wantEnded(t, tree[min(depth, 2):])
			value(t, open(t, manager, cellar.Spec{}), "'the next one works'")
		})
	}
}

func TestClosingLeavesNoFiles(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	abandoned := os.Getenv("CELLAR_CACHE_DIR") + "/sandboxes/1/2"
	if err := os.MkdirAll(abandoned, 0o700); err != nil {
		t.Fatal(err)
	}
	b, manager := bare(t)
	if trial.Exists(abandoned) {
		t.Error("what a stopped machine left is still there")
	}
	sandbox := open(t, manager, cellar.Spec{})
	value(t, sandbox, leaveDaemons)
	if err := start(t, Config{Environment: cellar.Environment{Preload: []string{}}}).Close(); err != nil {
		t.Fatal(err)
	}
	value(t, sandbox, "open('kept/deep/file').close() # another's start has left it alone")
	if err := manager.Close(); err != nil {
		t.Fatal(err)
	}
	if left, _ := filepath.Glob(b.store + "/*"); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAnyStepThatFailsAbortsTheSandbox(t *testing.T) {
	b, manager := bare(t)
	count := 0
	b.EditPlan = func(steps []step) []step { count = len(steps); return steps }
	value(t, open(t, manager, cellar.Spec{}), "'the control'")
	if count < 14 {
		t.Fatalf("the plan has only %d steps", count)
	}
	for i := range count {
		b.EditPlan = func(steps []step) []step {
			steps[i] = newStep("call", "fchdir", -1)
			return steps
		}
		_, err := b.Create(t.Context(), cellar.Request{Spec: cellar.Spec{Limits: cellar.DefaultLimits()}})
		if err == nil || !strings.Contains(err.Error(), "fchdir -1") {
			t.Fatalf("with step %d failing, got %v", i, err)
		}
	}
}

func TestAKernelThatIsTooOldIsRefused(t *testing.T) {
	testenv.NeedLandlock(t)
	t.Setenv(abiVariable, "1")
	_, err := New(t.Context(), Config{})
	wantError(t, err, "needs Landlock's ABI 2, and this kernel has 1", "Linux 5.19")
}
