package cellar_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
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
