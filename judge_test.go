package cellar_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestOurOwnFailureIsNeverAWrongAnswer(t *testing.T) {
	r := newRig(t, cellar.Config{})
	deaths := 1
	r.fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		stdin, _ := io.ReadAll(call.Stdin)
		if given := fmt.Sprintf("%+v %+v %s", call.Execution, call.Sandbox.Request, stdin); strings.Contains(given, "the answer") {
			t.Errorf("the expected output reached the sandbox in %s", given)
		}
		if deaths--; deaths >= 0 {
			call.Sandbox.Kill()
			return cellar.Result{}, nil
		}
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "the answer\n"})
		return cellar.Result{}, nil
	})
	verdict := func() cellar.Verdict {
		judgement, err := r.Judge(t.Context(), cellar.Submission{Cases: []cellar.Case{{Stdin: "1", Expected: new("the answer")}}})
		must(t, err)
		return judgement.Verdict
	}
	wantEqual(t, "after one death", verdict(), cellar.VerdictAccepted)
	deaths = 100
	wantEqual(t, "when every sandbox dies", verdict(), cellar.VerdictJudgeError)
	r.fake.FailCreate(errors.New("no"))
	wantEqual(t, "when none can be made", verdict(), cellar.VerdictJudgeError)
}

func TestABurstOfProgramsWaitsForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{MaxSandboxes: 1})
		r.fake.Handle("", func(context.Context, cellartest.Call) (cellar.Result, error) {
			time.Sleep(10 * time.Millisecond)
			return cellar.Result{}, nil
		})
		var burst sync.WaitGroup
		for range 1000 {
			burst.Go(func() {
				if judgement, err := r.Judge(t.Context(), cellar.Submission{Cases: make([]cellar.Case, 2)}); err != nil || judgement.Passed != 2 {
					t.Errorf("got %+v (%v)", judgement, err)
				}
			})
		}
		burst.Wait()
		wantEqual(t, "the sandboxes left", r.liveInstances(), 0)
		wantError(t, second(r.Judge(t.Context(), cellar.Submission{Language: "cobol", Cases: make([]cellar.Case, 1)})), cellar.ErrInvalid, "python")
		r.fake.Queue(cellar.Result{ExitCode: new(127)})
		wantError(t, second(r.Judge(t.Context(), cellar.Submission{Language: "cpp", Cases: make([]cellar.Case, 1)})), cellar.ErrUnsupported, "no g++")
	})
}

func TestWhatAJudgementHoldsIsBounded(t *testing.T) {
	r := newRig(t, cellar.Config{Spec: cellar.Spec{Limits: cellar.Limits{FileContents: 64 << 10}}})
	judgement, err := r.Judge(t.Context(), cellar.Submission{
		Files:   []cellar.File{{Path: "large", Content: make([]byte, 1<<20)}, {Path: "empty"}},
		Collect: append([]string{"large"}, slices.Repeat([]string{"empty"}, 900)...), Cases: make([]cellar.Case, 2),
	})
	must(t, err)
	if first, all := len(judgement.Cases[0].Files), len(judgement.Cases[0].Files)+len(judgement.Cases[1].Files); first == 0 || all > 900 {
		t.Errorf("of 1,800 empty files, %d came back", all)
	}

	refuse := func(int64) bool { return false }
	wantError(t, second(r.Judge(t.Context(), cellar.Submission{
		Files: []cellar.File{{Path: "a"}}, Collect: []string{"a"}, Cases: make([]cellar.Case, 1), Reserve: refuse,
	})), cellar.ErrFull)
	r.fake.On("", cellar.Result{Stderr: strings.Repeat("x", 4000)})
	wantError(t, second(r.Judge(t.Context(), cellar.Submission{Cases: make([]cellar.Case, 1), Reserve: refuse})), cellar.ErrFull)
	judgement, err = r.Judge(t.Context(), cellar.Submission{Cases: []cellar.Case{{Expected: new("")}}, Reserve: refuse})
	if must(t, err); judgement.Passed != 1 || len(judgement.Cases[0].Stderr) > 256 {
		t.Errorf("with an expected output, got %+v", judgement)
	}
}

func TestABurstsBuildsDoNotPileUp(t *testing.T) {
	for name, caseTime := range map[string]time.Duration{"quick cases": time.Millisecond, "slow ones, with no room to wait": 600 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			r, turns := newRig(t, cellar.Config{}), int64(2*runtime.GOMAXPROCS(0))
			var held atomic.Int64
			r.fake.Handle("", func(context.Context, cellartest.Call) (cellar.Result, error) {
				time.Sleep(caseTime)
				return cellar.Result{}, nil
			})
			r.fake.On("chmod", cellar.Result{})
			r.fake.Handle("command -v", func(context.Context, cellartest.Call) (cellar.Result, error) {
				time.Sleep(2 * time.Second)
				if now := held.Add(1); now > 2*turns {
					t.Errorf("%s: %d builds are held", name, now)
				}
				return cellar.Result{Files: []cellar.File{{Path: cellar.BuildFolder + "/main", Content: []byte("built")}}}, nil
			})
			var burst sync.WaitGroup
			for range 4 * turns {
				burst.Go(func() {
					defer held.Add(-1)
					judgement, err := r.Judge(t.Context(), cellar.Submission{Language: "cpp", Cases: make([]cellar.Case, 20), Reserve: func(int64) bool { return false }})
					if err != nil || judgement.Passed != 20 {
						t.Errorf("%s: got %+v (%v)", name, judgement, err)
					}
				})
			}
			burst.Wait()
		})
	}
}
