package vertex_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vertex"
	"github.com/cellar/cellar/internal/testing/cloudstandin"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func underRules(t *testing.T, rules cloudstandin.Rules) *cellar.Manager {
	t.Helper()
	service := cloudstandin.NewVertex(t)
	service.Rules = rules
	return manage(t, service, vertex.Config{Engine: "1"})
}

func TestTheStandInDeniesProcessesAndOtherFolders(t *testing.T) {
	t.Parallel()
	manager := underRules(t, cloudstandin.Rules{})
	for _, code := range []string{"!true", "import os\nos.fork()", "open('/tmp/a', 'w')", "open('/tmp/program')", "import os\nos.mkdir('/home/user/a')"} {
		if result := run(t, manager, code); result.Error == nil || result.Error.Name != "PermissionError" {
			t.Errorf("%s gave %+v", code, result)
		}
	}
	wantValue(t, manager, "import pathlib, tempfile\ntempfile.mkdtemp()\npathlib.Path.home().joinpath('a').write_text('ok')", "2")
	if _, err := open(t, manager, "key").Shell(t.Context(), "true"); !errors.Is(err, cellar.ErrUnsupported) || !strings.Contains(err.Error(), "shell") {
		t.Errorf("a command gave %v", err)
	}
}

func TestCommandsRunWhereTheServiceAllowsThem(t *testing.T) {
	t.Parallel()
	manager := underRules(t, cloudstandin.Rules{Processes: true})
	sandbox := open(t, manager, "key")
	result, err := sandbox.Shell(t.Context(), "tee made; echo $A >&2; sleep 600 & exit 3", cellar.WithStdin(strings.NewReader("in")), cellar.WithEnv(map[string]string{"A": "b"}))
	if must(t, err); result.Stdout != "in" || result.Stderr != "b\n" || *result.ExitCode != 3 || len(result.Files) != 1 {
		t.Errorf("got %+v", result)
	}
	if result, err = sandbox.Shell(t.Context(), "sleep 600", cellar.WithTimeout(time.Second)); err != nil || result.Status != cellar.StatusTimeout {
		t.Errorf("got %+v, %v", result, err)
	}
	if result := run(t, manager, "!cat made"); result.Stdout != "in" {
		t.Errorf("got %+v", result)
	}
}

func TestKernelsKeepApartInOneInterpreter(t *testing.T) {
	t.Parallel()
	manager := underRules(t, cloudstandin.Rules{})
	wantValue(t, manager, "import os\nmark = os.environ['MARK'] = '1'\nos.mkdir('inner')\nos.chdir('inner')", "")
	result, err := open(t, manager, "key").Kernel("other").Run(t.Context(), "import os\n'mark' in globals(), 'MARK' in os.environ, os.listdir()")
	if must(t, err); result.Text != "(False, False, ['inner'])" {
		t.Errorf("got %+v", result)
	}
	wantValue(t, manager, "mark, os.environ['MARK'], os.listdir()", "('1', '1', [])")
}

func TestATimeoutWorksOutsideTheMainThread(t *testing.T) {
	t.Parallel()
	manager := underRules(t, cloudstandin.Rules{InThread: true})
	wantValue(t, manager, "kept = 4", "")
	result, err := open(t, manager, "key").Run(t.Context(), "while True: pass", cellar.WithTimeout(time.Second))
	if must(t, err); result.Status != cellar.StatusTimeout {
		t.Errorf("got %+v", result)
	}
	wantValue(t, manager, "kept", "4")
}

func TestAnInterpreterThatEndsIsACrash(t *testing.T) {
	t.Parallel()
	manager := underRules(t, cloudstandin.Rules{})
	if result := run(t, manager, "import os\nos._exit(1)"); result.Status != cellar.StatusCrashed || result.State != cellar.StateLost {
		t.Errorf("got %+v", result)
	}
	if result := run(t, manager, "6 * 7"); result.Text != "42" {
		t.Errorf("got %+v", result)
	}
}

func TestTheChecksNameWhatTheServiceRefused(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	for _, c := range []struct {
		rules   cloudstandin.Rules
		project string
		checks  int
		want    string
	}{
		{cloudstandin.Rules{Processes: true}, "", 9, ""},
		{cloudstandin.Rules{}, "", 9, "start a process: PermissionError"},
		{cloudstandin.Rules{Processes: true, InThread: true}, "", 9, "set a timer"},
		{cloudstandin.Rules{NoFiles: true}, "", 4, "write in the working folder: PermissionError"},
		{cloudstandin.Rules{Processes: true, Forgetful: true}, "", 7, "keep state between calls: RuntimeError: each call gets a new interpreter"},
		{cloudstandin.Rules{}, "another", 2, "make a sandbox: cannot make a sandbox on Vertex AI: 403"},
	} {
		service.Rules = c.rules
		backend, err := vertex.New(t.Context(), pointAt(t, service, vertex.Config{Engine: "1", Project: c.project}))
		must(t, err)
		failures := testenv.FailedChecks(t, backend, c.checks)
		if must(t, backend.Close()); !strings.HasPrefix(failures, c.want) || c.want == "" && failures != "" || len(service.Resources()) != 1 {
			t.Errorf("%+v gave %q, and left %q", c, failures, service.Resources())
		}
	}
}
