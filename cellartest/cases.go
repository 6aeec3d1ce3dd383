package cellartest

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

//go:embed cases/*.toml
var caseFiles embed.FS

// cellCase is a sandbox and the steps to take in it, with a checkpoint after each cell.
type cellCase struct {
	Name string
	// Needs adds to the features that the other fields imply.
	Needs []cellar.Feature
	// Without makes the case one for back ends that lack these features.
	Without []cellar.Feature
	// Modules names the packages that the cells import.
	Modules []string
	// Attach holds files to write first.
	Attach map[string]string

	Env              map[string]string
	Memory, Disk     size
	Processes        int
	CPUs             float64
	Displays         int
	NoRecovery       bool `toml:"no_recovery"`
	FreshInterpreter bool `toml:"fresh_interpreter"`
	StrictMemory     bool `toml:"strict_memory"`

	Steps []step `toml:"step"`
}

type size int64

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := bytesize.Parse(string(text))
	*s = size(bytes)
	return err
}

// step is a cell or a command, and what its result must be. The keys of its
// maps are those of observe. The status must be "ok" unless it is given.
type step struct {
	Code, Shell string
	Kernel      string
	Stdin       string
	Env         map[string]string
	Timeout     time.Duration
	// After is how long the sandbox is left alone first.
	After time.Duration
	// InterruptOn cancels the step once its stdout holds this text.
	InterruptOn string `toml:"interrupt_on"`

	Want       map[string]any
	OneOf      map[string][]string `toml:"one_of"`
	Has, Lacks map[string][]string
	AtLeast    map[string]float64 `toml:"at_least"`
	AtMost     map[string]float64 `toml:"at_most"`
}

func loadCases() (map[string][]cellCase, error) {
	groups := map[string][]cellCase{}
	names, err := fs.Glob(caseFiles, "cases/*.toml")
	for _, name := range names {
		var file struct{ Case []cellCase }
		metadata, err := toml.DecodeFS(caseFiles, name, &file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if unknown := metadata.Undecoded(); len(unknown) > 0 {
			return nil, fmt.Errorf("%s: unknown fields %v", name, unknown)
		}
		groups[strings.TrimSuffix(strings.TrimPrefix(name, "cases/"), ".toml")] = file.Case
	}
	return groups, err
}

// runCases runs the cases that keep picks and that apply to the back end.
func (s *suite) runCases(t *testing.T, keep func(cellCase) bool) {
	t.Helper()
	groups, err := loadCases()
	must(t, err)
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		for _, c := range groups[group] {
			if keep(c) && !slices.ContainsFunc(c.Without, s.has) {
				s.test(t, group+"/"+c.Name, c.needs(), func(t *testing.T) { s.runCase(t, c) })
			}
		}
	}
}

// beyondPython finds code that starts, signals or ends a process, or uses its descriptors or the system's folders.
// A back end with no shell may run cells inside someone else's interpreter, which allows none of that.
var beyondPython = regexp.MustCompile(`(?m)^\s*!|= !|%%?(bash|sh|script|pip|sx|system)\b|subprocess|multiprocessing|ProcessPool|joblib|ctypes|faulthandler|` +
	`os\.(system|popen|fork|_exit|abort|kill|exec|write|close|dup)|signal\.|['"]/(tmp|home|workspace|mnt|proc|dev|sys)\b`)

func (c cellCase) needs() []cellar.Feature {
	needs := slices.Clone(c.Needs)
	need := func(feature cellar.Feature, needed bool) {
		if needed {
			needs = append(needs, feature)
		}
	}
	need(cellar.FeatureState, len(c.Steps) > 1)
	need(cellar.FeatureFiles, len(c.Attach) > 0)
	need(cellar.FeatureEnv, len(c.Env) > 0)
	need(cellar.FeatureMemoryLimit, c.Memory != 0)
	need(cellar.FeatureStrictMemory, c.StrictMemory)
	need(cellar.FeatureDiskLimit, c.Disk != 0)
	need(cellar.FeatureProcessLimit, c.Processes != 0)
	need(cellar.FeatureCPULimit, c.CPUs != 0)
	for _, step := range c.Steps {
		need(cellar.FeatureShell, step.Shell != "" || beyondPython.MatchString(step.Code))
		need(cellar.FeatureKernels, step.Kernel != "")
		need(cellar.FeatureStdin, step.Stdin != "")
		need(cellar.FeatureEnv, len(step.Env) > 0)
		need(cellar.FeatureStreaming, step.InterruptOn != "")
		need(cellar.FeatureFiles, step.Want["files"] != nil)
	}
	return needs
}

func (s *suite) runCase(t *testing.T, c cellCase) {
	spec := cellar.Spec{
		Limits: cellar.Limits{Memory: int64(c.Memory), Disk: int64(c.Disk), Processes: c.Processes, CPUs: c.CPUs, Displays: c.Displays},
		Env:    c.Env, NoRecovery: c.NoRecovery, FreshInterpreter: c.FreshInterpreter, StrictMemory: c.StrictMemory,
	}
	if !s.has(cellar.FeatureState) {
		job := cellar.Job{Code: c.Steps[0].Code, Spec: spec}
		for name, content := range c.Attach {
			job.Files = append(job.Files, cellar.File{Path: name, Content: []byte(content)})
		}
		c.Steps[0].take(t, func(ctx context.Context, options ...cellar.Option) (*cellar.Result, error) {
			return s.manager.RunOnce(ctx, job, options...)
		})
		return
	}
	sandbox := s.open(t, spec)
	for name, content := range c.Attach {
		write(t, sandbox, name, content)
	}
	keepsNoPeaks := c.Steps[0].AtLeast["peak_mib"] > 0 && underGVisor(t, sandbox)
	for _, step := range c.Steps {
		if keepsNoPeaks { // and it counts waiting as work
			step.AtLeast, step.AtMost = maps.Clone(step.AtLeast), nil
			delete(step.AtLeast, "peak_mib")
		}
		step.take(t, func(ctx context.Context, options ...cellar.Option) (*cellar.Result, error) {
			if step.Shell != "" {
				return sandbox.Shell(ctx, step.Shell, options...)
			}
			return sandbox.Kernel(step.Kernel).Run(ctx, step.Code, append(options, cellar.WithCheckpoint())...)
		})
	}
}

func (s step) take(t *testing.T, execute func(context.Context, ...cellar.Option) (*cellar.Result, error)) {
	time.Sleep(s.After)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	options := []cellar.Option{cellar.WithTimeout(s.Timeout), cellar.WithEnv(s.Env)}
	if s.Stdin != "" {
		options = append(options, cellar.WithStdin(strings.NewReader(s.Stdin)))
	}
	if s.InterruptOn != "" {
		options = append(options, whenPrinted(s.InterruptOn, cancel))
	}
	result, err := execute(ctx, options...)
	if err != nil {
		t.Fatalf("could not run:\n%s\n%v", cmp.Or(s.Shell, s.Code), err)
	}
	if faults := s.faults(result); len(faults) > 0 {
		t.Errorf("%s\n-> %s\nresult: %s", cmp.Or(s.Shell, s.Code), strings.Join(faults, "\n-> "), summarize(result))
	}
}

// faults lists the ways in which a result is not what the step expects.
func (s step) faults(result *cellar.Result) []string {
	var faults []string
	observed := observe(result)
	check := func(field, relation string, expected any, holds func(got string) bool) {
		if value, known := observed[field]; !known {
			faults = append(faults, "a result has no "+field)
		} else if got := fmt.Sprint(value); !holds(got) {
			faults = append(faults, fmt.Sprintf("%s is %.300q, and must %s %q", field, got, relation, fmt.Sprint(expected)))
		}
	}
	if s.Want["status"] == nil && s.OneOf["status"] == nil {
		check("status", "be", "ok", func(got string) bool { return got == "ok" })
	}
	for field, want := range s.Want {
		check(field, "be", want, func(got string) bool { return got == fmt.Sprint(want) })
	}
	for field, choices := range s.OneOf {
		check(field, "be one of", choices, func(got string) bool { return slices.Contains(choices, got) })
	}
	for field, least := range s.AtLeast {
		check(field, "be at least", least, func(string) bool { figure, ok := observed[field].(float64); return ok && figure >= least })
	}
	for field, most := range s.AtMost {
		check(field, "be at most", most, func(string) bool { figure, ok := observed[field].(float64); return ok && figure <= most })
	}
	for field, parts := range s.Has {
		for _, part := range parts {
			check(field, "contain", part, func(got string) bool { return strings.Contains(got, part) })
		}
	}
	for field, parts := range s.Lacks {
		for _, part := range parts {
			check(field, "not contain", part, func(got string) bool { return !strings.Contains(got, part) })
		}
	}
	return faults
}

// observe gives the facts of a result the names that cases use.
func observe(result *cellar.Result) map[string]any {
	exception, recovery := cmp.Or(result.Error, &cellar.Exception{}), cmp.Or(result.Recovery, &cellar.Recovery{})
	var html string
	var images int
	var plain, types, files []string
	for _, display := range result.Displays {
		html += display.Text("text/html")
		plain = append(plain, display.Text("text/plain"))
		types = slices.AppendSeq(types, maps.Keys(display))
		if bytes.HasPrefix(display.Bytes("image/png"), []byte("\x89PNG")) {
			images++
		}
	}
	for _, file := range result.Files {
		files = append(files, file.Path)
	}
	slices.Sort(types)
	slices.Sort(files)
	var exitCode any = "none"
	if result.ExitCode != nil {
		exitCode = *result.ExitCode
	}
	return map[string]any{
		"status": result.Status, "state": result.State, "cell": result.Cell, "exit_code": exitCode, "hint": result.Hint,
		"stdout": result.Stdout, "stderr": result.Stderr, "text": result.Text, "truncated": result.TruncatedBytes > 0,
		"error": exception.Name, "message": exception.Message, "traceback": exception.Traceback,
		"displays": len(result.Displays), "dropped_displays": result.DroppedDisplays,
		"plain": plain, "html": html, "images": images, "types": slices.Compact(types),
		"files": files, "dropped_files": result.DroppedFiles,
		"cpu_ms": result.CPUMS, "peak_mib": float64(result.PeakMemoryBytes >> 20),
		"after_cell": recovery.AfterCell, "missing": recovery.Missing,
	}
}

func summarize(result *cellar.Result) string {
	brief := *result
	brief.Displays, brief.Files = nil, nil
	brief.Stdout, brief.Text = fmt.Sprintf("%.200s", brief.Stdout), fmt.Sprintf("%.200s", brief.Text)
	encoded, _ := json.Marshal(brief)
	return fmt.Sprintf("%.2000s", encoded)
}
