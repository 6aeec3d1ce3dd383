package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestTheExampleScriptPrintsATableAndSavesAChart(t *testing.T) {
	testenv.NeedNamespaces(t)
	examples, err := filepath.Abs("../../examples")
	noError(t, err)
	// The header's own packages are not pinned; these are, and other tests have cached them.
	script, err := os.ReadFile(filepath.Join(examples, "analyse.py"))
	noError(t, err)
	pinned, err := json.Marshal(testenv.DataPackages())
	noError(t, err)
	cmd := program(t, "run", "analyse.py", "--file", filepath.Join(examples, "sales.csv"), "--out", "out")
	placeFile(t, filepath.Join(cmd.Dir, "analyse.py"), strings.Replace(string(script), `["pandas", "matplotlib"]`, string(pinned), 1))
	hasParts(t, complete(t, cmd).exits(0, "saved out/chart-1.png").stdout, "East", "2026-04")
	if chart, err := os.ReadFile(filepath.Join(cmd.Dir, "out", "chart-1.png")); err != nil || !strings.HasPrefix(string(chart), "\x89PNG") {
		t.Errorf("no chart: %v", err)
	}
}

// tourSandbox uses most of what `run` offers. prepare sets who runs it, and where.
func tourSandbox(t *testing.T, prepare func(*exec.Cmd)) {
	run := func(stdin string, args ...string) invocation {
		t.Helper()
		cmd := program(t, args...)
		cmd.Stdin = strings.NewReader(stdin)
		prepare(cmd)
		return complete(t, cmd)
	}
	var found diagnosis
	noError(t, json.Unmarshal([]byte(run("", "doctor", "--json").stdout), &found))
	if !found.OK || found.Backend != "native" || !strings.HasPrefix(found.Python, "3.") {
		t.Errorf("doctor found %+v", found)
	}
	results := run("os.abort()", "run", "--json", "--keep-going", "--env", "GREETING=hej", "-c", "import os\nword = os.environ['GREETING']", "-", "-c", "word").exits(1).results()
	if len(results) != 3 || results[1].State != cellar.StateRestored || results[2].Text != "'hej'" {
		t.Errorf("got %+v", results)
	}

	lasting := []string{"run", "--workspace-dir", "kept", "--key", "chat/1", "--out", "out", "-c"}
	run("", append(lasting, "print('first', file=open('note.txt', 'w'), flush=True)")...).exits(0, "saved out/note.txt")
	run("", "run", "--file", "out/note.txt", "-c", "open('note.txt').read()").exits(0).prints("'first\\n'\n")
	run("", append(lasting, "!cat note.txt")...).exits(0).prints("first\n")
	hasParts(t, run("", "workspace", "path", "chat/1", "--workspace-dir", "kept").exits(0).stdout, "/kept/chat_1-")
	run("", "workspace", "remove", "chat/1", "--workspace-dir", "kept").exits(0)
	run("", "workspace", "remove", "chat/1", "--workspace-dir", "kept").refuses("no workspace")
}

func TestATour(t *testing.T) {
	testenv.NeedNamespaces(t)
	folder := t.TempDir()
	tourSandbox(t, func(cmd *exec.Cmd) { cmd.Dir = folder })
	if os.Geteuid() == 0 {
		t.Run("as an ordinary user", func(t *testing.T) { tourSandbox(t, asOrdinaryUser(t)) })
	}
}

// asOrdinaryUser gives an unprivileged uid a home, a copy of the command and a Python that it can run.
func asOrdinaryUser(t *testing.T) func(*exec.Cmd) {
	const id = 65534
	home := t.TempDir()
	binary, err := os.ReadFile(program(t).Path)
	noError(t, err, os.Chmod(filepath.Dir(home), 0o755), os.Chown(home, id, id), os.WriteFile(home+"/cellar", binary, 0o755))
	user := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	for _, python := range []string{testenv.Python(t), "/usr/local/bin/python3", "/usr/bin/python3"} {
		probe := exec.CommandContext(t.Context(), python, "-c", "import sys; assert sys.version_info >= (3, 10)")
		if probe.SysProcAttr, probe.Dir = user, home; probe.Run() == nil {
			if why := testenv.ProbeNamespaces(python, func(cmd *exec.Cmd) { cmd.SysProcAttr, cmd.Dir = user, home }); why != "" {
				testenv.Unavailable(t, "an ordinary user cannot run the native back end here: %s", why)
			}
			return func(cmd *exec.Cmd) {
				cmd.Path, cmd.Dir, cmd.SysProcAttr = home+"/cellar", home, user
				cmd.Env = []string{playCommand + "=1", onlyNative, "HOME=" + home, "PATH=/usr/bin:/bin", "CELLAR_PYTHON=" + python}
			}
		}
	}
	testenv.Unavailable(t, "no Python 3.10 or later can be run by an ordinary user")
	return nil
}

func TestMissingThingsGetOneLine(t *testing.T) {
	cmd := program(t, "run", "-c", "1")
	cmd.Env = []string{playCommand + "=1", onlyNative, "HOME=" + t.TempDir(), "PATH=" + t.TempDir()}
	complete(t, cmd).refuses("python3", "--python")
	complete(t, program(t, "run", "-c", "1", "--backend", "cloud")).refuses(`"cloud"`, "native")
	hasParts(t, complete(t, program(t, "doctor", "--python", "/absent/python")).exits(1).stdout, "/absent/python")
}

func TestTheLocalBackEndWarns(t *testing.T) {
	complete(t, program(t, "run", "--backend", "local", "-c", "6 * 7")).exits(0, "warning").prints("42\n")
}

func TestPipReachesTheHostsIndexOnlyWhenAllowed(t *testing.T) {
	testenv.NeedNamespaces(t)
	wheel := testenv.Wheel{Name: "made_up", Version: "1.0", Files: map[string]string{"made_up.py": "VALUE = 5"}}
	archive := wheel.Bytes(t)
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "index-password" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if strings.HasSuffix(r.URL.Path, ".whl") {
			_, _ = w.Write(archive)
		} else {
			w.Header().Set("Content-Type", "text/html")
			_, _ = fmt.Fprintf(w, `<a href="/files/%s">%[1]s</a>`, wheel.Filename())
		}
	}))
	defer index.Close()
	testenv.ForgetIndexes(t)
	t.Setenv("PIP_INDEX_URL", "http://user:index-password@"+index.Listener.Addr().String()+"/simple/")

	complete(t, program(t, "run", "-c", "import made_up")).exits(1, "--allow-pip")
	ended := complete(t, program(t, "run", "--allow-pip", "-c", "%pip install -q made_up\nimport made_up\nprint('got', made_up.VALUE)", "-c", "!env; pip config list")).exits(0)
	if hasParts(t, ended.stdout, "got 5"); strings.Contains(ended.stdout+ended.stderr, "index-password") {
		t.Errorf("the index's password reached the sandbox: %s", ended.stdout)
	}
}

func TestStoppingARunCleansUp(t *testing.T) {
	const cell = "import os, time\nopen('partial.txt', 'w').close()\nwhile True:\n    print(os.getpid(), os.getcwd())\n    time.sleep(0.01)"
	for name, stop := range map[string]func(cmd *exec.Cmd, stdout *os.File) error{
		"Ctrl-C":        func(cmd *exec.Cmd, _ *os.File) error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) },
		"SIGTERM":       func(cmd *exec.Cmd, _ *os.File) error { return cmd.Process.Signal(syscall.SIGTERM) },
		"closed stdout": func(_ *exec.Cmd, stdout *os.File) error { return stdout.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			// Without isolation, the kernel's process and folder can be seen from here.
			cmd := program(t, "run", "--backend", "local", "--keep-going", "--out", "out", "-c", cell, "-c", "open('later.txt', 'w')")
			reader, writer, err := os.Pipe()
			noError(t, err)
			defer func() { _ = reader.Close() }()
			var stderr strings.Builder
			cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = writer, &stderr, &syscall.SysProcAttr{Setpgid: true}
			noError(t, cmd.Start(), writer.Close())
			var pid int
			var workspace string
			_, err = fmt.Fscanln(bufio.NewReader(reader), &pid, &workspace)
			noError(t, err, stop(cmd, reader))
			_ = cmd.Wait()

			invocation{t: t, code: cmd.ProcessState.ExitCode(), stderr: stderr.String()}.exits(1, "saved out/partial.txt")
			for _, gone := range []string{workspace, fmt.Sprintf("/proc/%d/cwd", pid), filepath.Join(cmd.Dir, "out", "later.txt")} {
				if _, err := os.Stat(gone); err == nil {
					t.Errorf("%s exists", gone)
				}
			}
		})
	}
}
