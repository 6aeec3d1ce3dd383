package server

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar/backend/remote"
	"github.com/cellar/cellar/internal/api"
)

// throughRemote returns a second server, whose back end is the first.
func throughRemote(t *testing.T, first *rig) *rig {
	backend, err := remote.New(t.Context(), remote.Config{URL: "http://" + first.address, Token: first.token})
	must(t, err)
	return newRig(t, func(s *setup) { s.backend = backend })
}

func onPythonAndRemote(t *testing.T, test func(*testing.T, *rig)) {
	direct := newRig(t, withPython(t, "local"))
	test(t, direct)
	test(t, throughRemote(t, direct))
}

func TestACommandIsTheSameThroughEitherProtocol(t *testing.T) {
	onPythonAndRemote(t, func(t *testing.T, r *rig) {
		sdk := r.e2bSandbox("")
		commands := "/v1/sandboxes/" + sdk.ID + "/commands"
		start := framed(`{"process":{"cmd":"cat"},"stdin":true}`)
		following := sdk.open("POST /process.Process/Start", strings.NewReader(start), sdk.headers("Content-Type", connectStream)...)
		defer func() { _ = following.Body.Close() }()
		theirs := parse[api.CommandList](t, r.do("GET "+commands, "").is(200).body).Commands[0].PID
		r.do(fmt.Sprintf("POST %s/%d/stdin", commands, theirs), "ours").is(204)
		r.do(fmt.Sprintf("DELETE %s/%d/stdin", commands, theirs), "").is(204)
		r.do(fmt.Sprintf("POST %s/%d/wait", commands, theirs), "").is(200, `"stdout":"ours"`)
		r.do(fmt.Sprintf("POST %s/%d/stdin", commands, theirs), "late").fails(404, api.NotRunning)

		ours := parse[api.Command](t, r.do("POST "+commands, `{"command":"cat","stdin":"first ","keep_stdin":true}`).is(200).body).PID
		sdk.inside("POST /process.Process/SendInput", fmt.Sprintf(`{"process":{"pid":%d},"input":{"stdin":"dGhlaXJz"}}`, ours)).is(200)
		sdk.inside("POST /process.Process/CloseStdin", fmt.Sprintf(`{"process":{"pid":%d}}`, ours)).is(200)
		r.do(fmt.Sprintf("POST %s/%d/wait", commands, ours), "").is(200, `"stdout":"first theirs"`)
	})
}

func TestACommandCanCatchASignal(t *testing.T) {
	onPythonAndRemote(t, func(t *testing.T, r *rig) {
		sdk := r.e2bSandbox("")
		commands := "/v1/sandboxes/" + sdk.ID + "/commands"
		const script = `{"command":"trap 'echo hup' HUP; trap 'echo term; exit 7' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null"}`
		pid := parse[api.Command](t, r.do("POST "+commands, script).is(200).body).PID
		command := fmt.Sprintf("%s/%d", commands, pid)
		output := r.stream(command+"/wait", "")
		output.next("stdout", "ready")
		r.do("POST "+command+"/signal", `{"signal":"TERMINATE"}`).fails(400, api.Invalid, "SIGTERM")
		r.do("POST "+command+"/signal", `{"signal":"SIGHUP"}`).is(204)
		output.next("stdout", "hup")
		sdk.inside("POST /process.Process/SendSignal", fmt.Sprintf(`{"process":{"pid":%d},"signal":"SIGNAL_SIGTERM"}`, pid)).is(200)
		output.next("stdout", "term")
		output.next("result", `"exit_code":7`)
		r.do("POST "+command+"/signal", `{"signal":"SIGTERM"}`).is(204)
	})
}

func TestAKernelStartsInAFolderAndGivesJSON(t *testing.T) {
	onPythonAndRemote(t, func(_ *testing.T, r *rig) {
		sandbox := r.sandbox("")
		const cell = `{"code":"import os; [os.getcwd() == os.path.realpath(os.path.expanduser('~'))]"`
		r.do("POST "+sandbox+"/run", cell+`}`).is(200, `{"text/plain":"[False]"}`)
		r.do("POST "+sandbox+"/run", cell+`,"kernel_dir":"~/","json_forms":true}`).is(200, `"text/x-e2b-json":"[true]"`)
	})
}

func TestACellNamesItsLanguage(t *testing.T) {
	onPythonAndRemote(t, func(_ *testing.T, r *rig) {
		sandbox := r.sandbox("")
		r.do("POST "+sandbox+"/run", `{"code":"x=7","language":"bash"}`).is(200)
		r.do("POST "+sandbox+"/run", `{"code":"echo [$x]","kernel":"bash:default"}`).is(200, "[7]")
		r.do("POST "+sandbox+"/kernels/bash:default/restart", "").is(204)
		r.do("POST "+sandbox+"/run", `{"code":"echo [$x]","language":"bash"}`).is(200, "[]")
		r.do("POST "+sandbox+"/run", `{"code":"1","language":"cobol"}`).fails(400, api.Invalid, "typescript")
	})
}

func TestWatchingThroughAnotherServerRenewsNoTTL(t *testing.T) {
	first := newRig(t)
	second := throughRemote(t, first)
	sandbox := second.sandbox("")
	second.do("PUT "+sandbox+"/files/a", "a").is(204)
	expires := func() time.Time { return parse[api.Sandbox](t, first.do("GET "+sandbox, "").is(200).body).Expires }
	before := expires()
	second.do("GET "+watched(sandbox)+"/files", "").is(200, `"a"`)
	second.do("GET "+watched(sandbox)+"/files/a", "").is(200, "a")
	watchedOnly := expires()
	if second.do("GET "+sandbox+"/files/a", "").is(200); !watchedOnly.Equal(before) || !expires().After(before) {
		t.Fatalf("it expired at %v, at %v after a look, and at %v after a read", before, watchedOnly, expires())
	}
}
