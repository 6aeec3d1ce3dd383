package profile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// patience is for the tests' own commands, on a loaded machine.
const patience = 5 * time.Minute

// newSandbox has only the standard library and the given packages. It is on
// the local back end, which works on every machine that runs the tests.
func newSandbox(t *testing.T, packages ...string) *cellar.Sandbox {
	t.Helper()
	python := testenv.Python(t)
	if len(packages) == 0 { // hide whatever this machine's Python has installed
		folder := t.TempDir()
		if output, err := exec.CommandContext(t.Context(), python, "-m", "venv", "--without-pip", folder).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		python = filepath.Join(folder, "bin", "python3")
	}
	backend, err := auto.New(t.Context(), auto.Config{
		Backend: "local", Python: python, Packages: packages, Preload: []string{}, Spares: -1, Progress: io.Discard,
	})
	if err != nil {
		t.Fatal(err)
	}
	return open(t, backend, cellar.Spec{})
}

func open(t *testing.T, backend cellar.Backend, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	manager := cellar.NewManager(backend, cellar.Config{Spec: spec})
	t.Cleanup(func() { _ = manager.Close() })
	sandbox, err := manager.Sandbox(t.Context(), "test")
	if err != nil {
		t.Fatal(err)
	}
	return sandbox
}

func write(t *testing.T, sandbox *cellar.Sandbox, name, content string) {
	t.Helper()
	if err := sandbox.WriteFile(t.Context(), name, strings.NewReader(content)); err != nil {
		t.Fatal(err)
	}
}

func describe(t *testing.T, sandbox *cellar.Sandbox, name string) *Profile {
	t.Helper()
	profile, err := Describe(t.Context(), sandbox, name)
	if err != nil {
		t.Fatal(err)
	}
	return profile
}

// runScript runs a script from testdata in the workspace, and returns what it printed.
func runScript(t *testing.T, sandbox *cellar.Sandbox, name string, input []byte) string {
	t.Helper()
	source, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	write(t, sandbox, name, string(source))
	result, err := sandbox.Shell(t.Context(), "python3 "+name, cellar.WithStdin(bytes.NewReader(input)), cellar.WithTimeout(patience))
	if err != nil || result.Status != cellar.StatusOK {
		t.Fatalf("%s: %+v, %v", name, result, err)
	}
	return result.Stdout
}

// disagreements loads each file with real pandas, and says where its profile is untrue.
func disagreements(t *testing.T, sandbox *cellar.Sandbox, profiles ...*Profile) string {
	t.Helper()
	input, err := json.Marshal(append([]*Profile{}, profiles...))
	if err != nil {
		t.Fatal(err)
	}
	return runScript(t, sandbox, "agree.py", input)
}

// summary gives the rows and each column's name, type, nulls (if any) and first value.
func summary(profile *Profile) string {
	if profile.Rows == nil {
		return "no table"
	}
	parts := []string{fmt.Sprint(*profile.Rows)}
	for _, column := range profile.Columns {
		part := column.Name + " " + column.Type
		if column.Nulls > 0 {
			part += fmt.Sprintf("-%d", column.Nulls)
		}
		if len(column.Samples) > 0 {
			part += fmt.Sprint(" ", column.Samples[0])
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " | ")
}

// example is a file and its right profile. Without a note, the profile must have no doubt.
type example struct{ name, content, want, note string }

func (e example) check(t *testing.T, profile *Profile) {
	t.Helper()
	if got := summary(profile); got != e.want {
		t.Errorf("%s:\n got %s\nwant %s", e.name, got, e.want)
	}
	notes := strings.Join(profile.Notes, "\n")
	if !strings.Contains(notes, e.note) || strings.Contains(notes, "Ambiguous") && !strings.HasPrefix(e.note, "Ambiguous") {
		t.Errorf("%s: the notes should say %q:\n%s", e.name, e.note, notes)
	}
}

// checkExamples profiles files in one sandbox, and has pandas confirm each profile in another.
func checkExamples(t *testing.T, examples []example) {
	t.Helper()
	bare, data := newSandbox(t), newSandbox(t, testenv.DataPackages()...)
	var profiles []*Profile
	for _, example := range examples {
		write(t, bare, example.name, example.content)
		write(t, data, example.name, example.content)
		profile := describe(t, bare, example.name)
		example.check(t, profile)
		if profile.Code != "" {
			profiles = append(profiles, profile)
		} else if profile.Rows != nil && example.note == "" {
			t.Errorf("%s has no code that loads it", example.name)
		}
	}
	if found := disagreements(t, data, profiles...); found != "" {
		t.Errorf("pandas disagrees:\n%s", found)
	}
}
