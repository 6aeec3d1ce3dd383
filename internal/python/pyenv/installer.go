package pyenv

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

//go:embed runpip.py
var runPipSource string

// installer is a uv or pip command that lacks only its requirements.
type installer struct {
	name    string
	cmd     *exec.Cmd
	looksIn string // the folder whose packages it takes as installed
	version string // of Python
}

func (s stage) chooseInstaller(ctx context.Context) (installer, error) {
	if s.uv != "" {
		found, err := s.sources(ctx)
		if err != nil {
			return installer{}, err
		}
		cmd := s.command(ctx, s.uv, "pip", "install", "--python", s.venvPython(), "--prefix", s.prefix(),
			"--no-build", "--no-python-downloads", "--link-mode", "copy", "--color", "never", "--no-progress")
		found.forUV(cmd)
		return installer{"uv", cmd, s.python.sitesUnder(s.prefix())[0], s.python.Version}, nil
	}
	cmd, err := s.pip(ctx, "install", "--prefix", s.prefix(), "--only-binary", ":all:", "--no-user", "--no-compile", "--no-input",
		"--disable-pip-version-check", "--no-warn-script-location", "--no-warn-conflicts", "--no-color", "--progress-bar", "off")
	return installer{"pip", cmd, s.python.sitesUnder(s.venv())[0], s.python.Version}, err
}

func (s stage) pip(ctx context.Context, args ...string) (*exec.Cmd, error) {
	location := s.python.pipLocation()
	if location == "" {
		return nil, fmt.Errorf("%s has no pip and uv is not on PATH; install uv, or pip (on Debian and Ubuntu: apt install python3-venv)", s.python.Executable)
	}
	// Without -S, so that pip sees the venv, which holds no code.
	return s.command(ctx, s.venvPython(), append([]string{"-I", "-u", "-c", runPipSource, location}, args...)...), nil
}

// overridden are the variables that would change where or what an installer
// installs, or make it load other code. Those about indexes and proxies pass.
var overridden = strings.Fields(`
	VIRTUAL_ENV CONDA_PREFIX
	PIP_TARGET PIP_PREFIX PIP_ROOT PIP_USER PIP_PYTHON PIP_EDITABLE PIP_REQUIREMENT PIP_NO_BINARY PIP_NO_DEPS PIP_DRY_RUN
	UV_PYTHON UV_SYSTEM_PYTHON UV_COMPILE_BYTECODE UV_NO_BINARY UV_PROJECT UV_WORKING_DIR UV_WORKING_DIRECTORY`)

func (s stage) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := command(ctx, path, args...)
	cmd.Dir = s.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "PYTHON") || slices.Contains(overridden, name)
	})
	cmd.Env = append(cmd.Env, "TMPDIR="+s.dir) // so that downloads go with the stage
	return cmd
}

func (i installer) run(requirements []string, progress io.Writer) error {
	output := &installerOutput{progress: progress}
	i.cmd.Args = append(append(i.cmd.Args, "--"), requirements...)
	i.cmd.Stdout, i.cmd.Stderr = output, output
	err := runChild(i.cmd)
	if err == nil {
		return nil
	}
	cause := explain(output.kept.String()+hideCredentials(string(output.partial)), i.version)
	return fmt.Errorf("cannot install %s with %s: %s", summarize(requirements), i.name, cmp.Or(cause, err.Error()))
}

// summarize names the packages without their versions and markers.
func summarize(requirements []string) string {
	var names []string
	for _, requirement := range requirements {
		names = append(names, requirement[:strings.IndexAny(requirement+" ", " [(;<>=!~")])
	}
	return oneLine(strings.Join(slices.Compact(names), ", "))
}

// installerOutput passes whole lines on, without credentials or control characters.
type installerOutput struct {
	progress io.Writer
	partial  []byte
	kept     tail
}

func (o *installerOutput) Write(p []byte) (int, error) {
	o.partial = append(o.partial, p...)
	end := bytes.LastIndexByte(o.partial, '\n') + 1
	if len(o.partial) > maxOutput {
		end = len(o.partial)
	}
	if end > 0 {
		lines := []byte(printable(hideCredentials(string(o.partial[:end]))))
		o.partial = o.partial[end:]
		_, _ = o.kept.Write(lines)
		_, _ = o.progress.Write(lines) // a closed terminal must not fail the build
	}
	return len(p), nil
}
