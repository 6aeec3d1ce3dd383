package cellartest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestCasesAreWellFormed(t *testing.T) {
	groups, err := loadCases()
	must(t, err)
	if len(groups) == 0 {
		t.Fatal("no cases")
	}
	for _, cases := range groups {
		for _, c := range cases {
			for _, feature := range append(c.needs(), c.Without...) {
				if !(cellar.Capabilities{Features: cellar.AllFeatures()}).Has(feature) {
					t.Errorf("%s: %q is not a feature, so the case would never run", c.Name, feature)
				}
			}
			if len(c.Steps) == 0 {
				t.Errorf("%s has no steps", c.Name)
			}
			for _, step := range c.Steps {
				if faults := fmt.Sprint(step.faults(&cellar.Result{})); strings.Contains(faults, "a result has no") {
					t.Errorf("%s: %s", c.Name, faults)
				}
			}
		}
	}
}

func TestEveryKindOfExpectationCanFail(t *testing.T) {
	result := &cellar.Result{Status: cellar.StatusOK, Stdout: "abc", Files: []cellar.File{{Path: "f"}}}
	for faults, steps := range [][]step{
		{{}, {Want: map[string]any{"stdout": "abc", "files": []any{"f"}}, Has: map[string][]string{"stdout": {"b"}}}},
		{
			{Want: map[string]any{"status": "error"}},
			{Want: map[string]any{"files": []any{}}},
			{OneOf: map[string][]string{"stdout": {"a", "b"}}},
			{Has: map[string][]string{"stdout": {"a", "z"}}},
			{Lacks: map[string][]string{"stdout": {"a", "z"}}},
		},
	} {
		for _, step := range steps {
			if got := step.faults(result); len(got) != faults {
				t.Errorf("%+v: got the faults %q, want %d", step, got, faults)
			}
		}
	}
	if got := (step{}).faults(&cellar.Result{Status: cellar.StatusError}); len(got) != 1 {
		t.Errorf("a failed cell has the faults %q", got)
	}
}

func TestUndeclaredFeaturesAreRefused(t *testing.T) {
	for _, declared := range []features{{}, {cellar.FeatureState}, {cellar.FeatureState, cellar.FeatureShell}} {
		t.Run(fmt.Sprint(declared), func(t *testing.T) {
			newSuite(t, func(*testing.T) cellar.Backend { return &Fake{Features: declared} }).testRefusals(t)
		})
	}
}

func openFake(t *testing.T) (*Fake, *cellar.Sandbox) {
	fake := &Fake{}
	return fake, openKey(t, manage(t, fake, cellar.Config{}), "key", cellar.Spec{})
}

func TestFakeFilesBehaveAsRealOnes(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *cellar.Sandbox){"list": listAndRemove, "failed write": failWrite} {
		t.Run(name, func(t *testing.T) {
			_, sandbox := openFake(t)
			test(t, sandbox)
		})
	}
}

func TestFakeAnswersFromItsQueueThenItsLatestRule(t *testing.T) {
	fake, sandbox := openFake(t)
	wantValue(t, sandbox, "unscripted", "")
	fake.On("", cellar.Result{Text: "any"})
	fake.On("head", cellar.Result{Text: "rule"})
	fake.Queue(cellar.Result{Text: "queued"})
	wantValue(t, sandbox, "df.head()", "queued")
	wantValue(t, sandbox, "df.head()", "rule")
	wantValue(t, sandbox, "df.tail()", "any")
	if calls := fake.Calls(); len(calls) != 4 || calls[3].Code != "df.tail()" || calls[3].Sandbox.Request.Key != "key" {
		t.Errorf("recorded %+v", calls)
	}
}

func TestFakeWritesScriptedFiles(t *testing.T) {
	fake, sandbox := openFake(t)
	fake.On("", cellar.Result{Files: []cellar.File{{Path: "o/a.csv", Content: []byte("a,b")}}, Error: &cellar.Exception{Name: "E"}})
	for range 2 {
		result := run(t, sandbox, "")
		if wantStatus(t, result, cellar.StatusError); result.Files[0].Size != 3 {
			t.Errorf("got %+v", result.Files)
		}
		wantFile(t, sandbox, "o/a.csv", "a,b")
		must(t, sandbox.RemoveFile(t.Context(), "o"))
	}
}

func TestFakeFails(t *testing.T) {
	fake, sandbox := openFake(t)
	fake.Handle("", func(ctx context.Context, call Call) (cellar.Result, error) {
		call.Sandbox.Kill()
		return Hang(ctx, call)
	})
	wantStatus(t, run(t, sandbox, ""), cellar.StatusCrashed)
	_, err := sandbox.Run(t.Context(), "")
	wantError(t, "a cell after Kill", err, cellar.ErrLost)

	broken := errors.New("broken")
	fake.FailCreate(broken)
	wantError(t, "FailCreate", openAndClose(t.Context(), manage(t, fake, cellar.Config{})), broken)
}
