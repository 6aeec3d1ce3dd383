package main

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestFlagsAndTheirVariablesMeanTheSame(t *testing.T) {
	folder := filepath.Dir(placeFile(t, filepath.Join(t.TempDir(), "data", "a"), ""))
	t.Setenv("PASSED_ON", "host's")
	flags := map[string][]string{
		"backend": {"local"}, "python": {"py"}, "with": {"pandas[excel,plot]>=2,<4", "numpy"}, "preload": {"json", "csv"},
		"timeout": {"1.5"}, "memory": {"256MiB"}, "cpus": {"0.5"}, "disk": {"1GB"}, "processes": {"64"}, "ttl": {"5m"},
		"env": {"PASSED_ON", "A=1,2", "B=x=y"}, "mount": {folder + ":/in:ro", folder + ":/out"},
		"allow-net": {"a.example", "*.b.example:8443"}, "allow-private": {"mirror:80"},
		"allow-pip": {"true"}, "allow-npm": {"true"}, "no-recovery": {"1"}, "fresh-interpreter": {"true"},
	}
	check := func(args ...string) {
		t.Helper()
		fake := &cellartest.Fake{}
		config := invoke(t, fake, "1", args...).exits(0).config
		got := fmt.Sprintf("%s %s %q %v %v", config.Backend, config.Python, config.Packages, config.Preload, config.Env)
		if want := `local py ["pandas[excel,plot]>=2,<4" "numpy"] [json csv] map[A:1,2 B:x=y PASSED_ON:host's]`; got != want {
			t.Errorf("the back end got %s, want %s", got, want)
		}
		request := fake.Sandboxes()[0].Request
		request.Spec.Limits = request.Asked
		if want := (cellar.Spec{
			Limits:     cellar.Limits{Timeout: 1500 * time.Millisecond, Memory: 256 << 20, CPUs: 0.5, Disk: 1e9, Processes: 64, TTL: 5 * time.Minute},
			Mounts:     []cellar.Mount{{Host: folder, Guest: "/in", ReadOnly: true}, {Host: folder, Guest: "/out"}},
			Network:    cellar.Network{Allow: flags["allow-net"], AllowPrivate: flags["allow-private"], PackageIndex: true, NPM: true},
			NoRecovery: true, FreshInterpreter: true,
		}); !reflect.DeepEqual(request.Spec, want) {
			t.Errorf("the spec is %+v, want %+v", request.Spec, want)
		}
	}
	args := []string{"run"}
	for name, values := range flags {
		for _, value := range values {
			args = append(args, "--"+name+"="+value)
		}
	}
	for _, separator := range []string{",", "\n", ""} {
		for name, values := range flags {
			t.Setenv("CELLAR_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")), strings.Join(values, separator)+map[string]string{"": "overridden"}[separator])
		}
		if separator == "" {
			check(args...)
		} else {
			check("run")
		}
	}
}

func TestWithoutFlagsNothingIsAskedForOrPreloaded(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureState}}
	config := invoke(t, fake, "1", "run").exits(0).config
	if config.Preload == nil || len(config.Preload) > 0 || config.Spares >= 0 || fake.Sandboxes()[0].Request.Asked != (cellar.Limits{}) {
		t.Errorf("got %+v and %+v", config, fake.Sandboxes()[0].Request.Asked)
	}
	invoke(t, fake, "1", "run", "--memory", "2GiB").exits(2, "memory_limit")

	if preload := (&sharedFlags{}).backendConfig(nil).Preload; preload != nil {
		t.Errorf("a long-lived command preloads %q", preload)
	}
	if preload := (&sharedFlags{preload: []string{""}}).backendConfig(nil).Preload; preload == nil || slices.Contains(preload, "") {
		t.Errorf("--preload '' gives %#v", preload)
	}
}

func TestBadCommandLinesGetOneLine(t *testing.T) {
	for args, parts := range map[string][]string{
		"rnu":                   {"cellar run"},
		"script.py":             {"cellar run script.py"},
		"doctor now":            {`"now"`},
		"workspace erase":       {"cellar workspace --help"},
		"workspace remove a":    {"--workspace-dir"},
		"run --memry 1G":        {"--memry", "cellar run --help"},
		"run -c":                {"needs an argument"},
		"run --memory lots":     {"--memory", "512MiB"},
		"run --memory 512":      {"512 B", "32 MiB"},
		"run --timeout 0":       {"--timeout", "90s"},
		"run --cpus NaN":        {"--cpus"},
		"run --json=maybe":      {"true or false"},
		"run --env NEVER_SET_7": {"NEVER_SET_7=VALUE"},
		"run --mount data":      {"HOST:GUEST"},
		"run --mount a:/b:rx":   {"HOST:GUEST"},
		"run --mount absent:/b": {"absent", "check the path"},
		"run --key a":           {"--workspace-dir"},
		"run --workspace-dir a": {"--key"},
	} {
		invoke(t, &cellartest.Fake{}, "1", strings.Fields(args)...).refuses(parts...)
	}
	t.Setenv("CELLAR_TTL", "soon")
	invoke(t, &cellartest.Fake{}, "1", "run").refuses("CELLAR_TTL", `"soon"`)
}

func TestAnotherBackEndsFlagIsRefusedButNotItsVariable(t *testing.T) {
	for flag, owner := range map[string]string{
		"--url=http://127.0.0.1:1": "remote", "--kube-runtime-class=gvisor": "kubernetes", "--allow-egress": "cloudrun",
		"--vertex-project=p": "vertex", "--databricks-function=a.b.c": "databricks",
	} {
		invoke(t, &cellartest.Fake{}, "1", "run", flag).refuses("add --backend " + owner)
		invoke(t, &cellartest.Fake{}, "", "doctor", "--backend=native", flag).refuses("add --backend " + owner)
		invoke(t, &cellartest.Fake{}, "1", "run", "--backend="+owner, flag).exits(0)
	}
	t.Setenv("CELLAR_URL", "http://127.0.0.1:1")
	invoke(t, &cellartest.Fake{}, "1", "run").exits(0)
	t.Setenv("CELLAR_BACKEND", "kubernetes")
	invoke(t, &cellartest.Fake{}, "1", "run", "--kube-runtime-class=gvisor").exits(0)
}

func TestTheCodeVariableAddsNoCellToAFile(t *testing.T) {
	t.Setenv("CELLAR_CODE", "variable")
	for want, args := range map[string][]string{"variable": {"run"}, "file": {"run", placeFile(t, filepath.Join(t.TempDir(), "a.py"), "file")}} {
		fake := &cellartest.Fake{}
		invoke(t, fake, "", args...).exits(0)
		if calls := fake.Calls(); len(calls) != 1 || calls[0].Code != want {
			t.Errorf("%q ran %+v, want only %q", args, calls, want)
		}
	}
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	script := placeFile(t, filepath.Join(t.TempDir(), "a.py"), "# /// script\n# dependencies = ['six']\n# ///\n")
	invoke(t, &cellartest.Fake{}, "", "mcp", "--workspace-dir", t.TempDir()).refuses("ends with it", "--mount")
	invoke(t, &cellartest.Fake{}, "", "run", script, "2026").refuses("each argument is a cell")
	command := program(t, "run", "--backend=remote", "--url=http://127.0.0.1:1", script)
	command.Env = append(command.Env, "CELLAR_TOKEN=token")
	complete(t, command).exits(2, "script's header")
}
