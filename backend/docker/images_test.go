package docker

import (
	"testing"

	"github.com/cellar/cellar"
	guestclient "github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestThreadsSurviveACrashThoughACellCannotTrace(t *testing.T) {
	config := targets["runc"].config(t, testenv.BareImage)
	if obstacle := guestclient.HostObstacle(); obstacle != "" {
		t.Skip(obstacle)
	}
	sandbox, _, err := manage(t, open(t, config)).Open(t.Context(), "", cellar.Spec{})
	must(t, err)
	var result *cellar.Result
	for _, code := range []string{
		"import concurrent.futures, ctypes, os, threading\npool = concurrent.futures.ThreadPoolExecutor(1)\nworker = pool.submit(threading.current_thread).result()",
		"os.abort()",
		// PTRACE_CONT of no process gives ESRCH where the call is allowed, and EPERM here.
		"libc = ctypes.CDLL(None, use_errno=True)\npool.submit(threading.current_thread).result() is worker, libc.ptrace(7, 0, 0, 0), ctypes.get_errno()",
	} {
		result, err = sandbox.Run(t.Context(), code, cellar.WithCheckpoint())
		must(t, err)
	}
	if result.Text != "(True, -1, 1)" {
		t.Errorf("got %+v", result)
	}
}
