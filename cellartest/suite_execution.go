package cellartest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

// awaitGate is a cell that runs until the file "gate" exists.
const awaitGate = "import os, time\nprint('begun', end='')\nwhile not os.path.exists('gate'): time.sleep(0.01)\n'through'"

func (s *suite) testExecution(t *testing.T) {
	live := features{cellar.FeatureStreaming}
	s.test(t, "execution/a listener gets all output", nil, s.listen)
	s.test(t, "execution/a cell of the largest size runs", nil, func(t *testing.T) {
		size := cellar.DefaultLimits().Code - len("len('')")
		wantText(t, s.once(t, cellar.Spec{}, "len('"+strings.Repeat("c", size)+"')"), fmt.Sprint(size))
	})
	s.test(t, "execution/a job takes files in and gives contents back", features{cellar.FeatureFiles}, s.runJob)
	s.inSandbox(t, "execution/output and files flow while a cell runs", features{cellar.FeatureStreaming, cellar.FeatureFiles}, func(t *testing.T, sandbox *cellar.Sandbox) {
		finish := begin(t, sandbox, awaitGate)
		write(t, sandbox, "gate", "")
		wantText(t, finish(), "'through'")
	})
	s.inSandbox(t, "execution/a command runs beside a cell", features{cellar.FeatureStreaming, cellar.FeatureShell}, func(t *testing.T, sandbox *cellar.Sandbox) {
		finish := begin(t, sandbox, awaitGate)
		must(t, failure(sandbox.Shell(t.Context(), "touch gate")))
		wantText(t, finish(), "'through'")
	})
	s.inSandbox(t, "execution/kernels run side by side", features{cellar.FeatureStreaming, cellar.FeatureKernels}, func(t *testing.T, sandbox *cellar.Sandbox) {
		finish := begin(t, sandbox, awaitGate)
		if result := run(t, sandbox.Kernel("other"), "print('opening')\nopen('gate', 'w').close()"); result.Stdout != "opening\n" {
			t.Errorf("the second kernel gave %s", summarize(result))
		}
		if result := finish(); result.Stdout != "begun" || result.Text != "'through'" {
			t.Errorf("the first kernel gave %s", summarize(result))
		}
	})
	s.inSandbox(t, "execution/cells for one kernel queue", nil, queueCells)
	s.inSandbox(t, "execution/a cell that is given up while it waits never runs", live, func(t *testing.T, sandbox *cellar.Sandbox) {
		finish := begin(t, sandbox, sleepLong)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := sandbox.Run(ctx, "jumped = 1")
		wantError(t, "the waiting cell", err, context.DeadlineExceeded)
		must(t, sandbox.Kernel("").Interrupt(t.Context()))
		wantStatus(t, finish(), cellar.StatusCancelled)
		wantValue(t, sandbox, "'jumped' in globals()", "False")
	})
	s.inSandbox(t, "execution/an interrupt never reaches a later cell", features{cellar.FeatureInterrupt}, cancelEarly)
	s.inSandbox(t, "execution/a command streams, can be cancelled, and starts where it is told", features{cellar.FeatureStreaming, cellar.FeatureShell}, func(t *testing.T, sandbox *cellar.Sandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result, err := sandbox.Shell(ctx, "echo begun; sleep 600", whenPrinted("begun", cancel))
		must(t, err)
		wantStatus(t, result, cellar.StatusCancelled)
		startElsewhere(t, sandbox)
	})
	s.inSandbox(t, "execution/a command takes input larger than a pipe, and no part for the whole", features{cellar.FeatureShell, cellar.FeatureStdin}, func(t *testing.T, sandbox *cellar.Sandbox) {
		input := strings.Repeat("line\n", 180_000)
		for command, want := range map[string]string{"cat": input, "head -n 1": "line\n"} {
			result, err := sandbox.Shell(t.Context(), command, cellar.WithStdin(strings.NewReader(input)))
			if must(t, failure(result, err)); result.Stdout != want {
				t.Errorf("%s gave %d bytes, want %d", command, len(result.Stdout), len(want))
			}
		}
		breakInput(t, sandbox)
	})
	s.inSandbox(t, "execution/restart and close drop variables and keep files", features{cellar.FeatureKernels}, func(t *testing.T, sandbox *cellar.Sandbox) {
		kernel := sandbox.Kernel("worker")
		for _, drop := range []func(context.Context) error{kernel.Restart, kernel.Close} {
			wantValue(t, kernel, "dropped = open('kept', 'w').close()", "")
			must(t, kernel.Checkpoint(t.Context()))
			must(t, drop(t.Context()))
			wantValue(t, kernel, "'dropped' in globals(), open('kept').read()", "(False, '')")
		}
		must(t, sandbox.Kernel("unused").Checkpoint(t.Context()))
		must(t, sandbox.Kernel("unused").Close(t.Context()))
	})
	s.inSandbox(t, "execution/a restore after a burst names the cell it goes back to", features{cellar.FeatureRecovery}, func(t *testing.T, sandbox *cellar.Sandbox) {
		wantText(t, run(t, sandbox, "import os\nlast = 1", cellar.WithCheckpoint()), "")
		for cell := 2; cell <= 20; cell++ {
			wantValue(t, sandbox, fmt.Sprint("last = ", cell), "")
		}
		result := run(t, sandbox, "os._exit(1)")
		if result.State != cellar.StateRestored || result.Recovery == nil {
			t.Fatalf("got %s", summarize(result))
		}
		wantValue(t, sandbox, "last", fmt.Sprint(result.Recovery.AfterCell))
	})
}

func (s *suite) listen(t *testing.T) {
	heard := map[cellar.OutputKind]string{}
	result := s.once(t, cellar.Spec{}, "import sys\nprint('out')\nprint('err', file=sys.stderr)\ndisplay(1)\n2", cellar.WithOutput(func(output cellar.Output) {
		heard[output.Kind] += output.Text + output.Display.Text("text/plain")
	}))
	wantText(t, result, "2")
	if got := fmt.Sprint(heard); got != "map[display:1 stderr:err\n stdout:out\n value:2]" || result.Stdout != "out\n" {
		t.Errorf("heard %q, and got %s", got, summarize(result))
	}
}

func (s *suite) runJob(t *testing.T) {
	result, err := s.manager.RunOnce(t.Context(), cellar.Job{
		Code:  "data = open('in/raw.bin', 'rb').read()\nwith open('turned.csv', 'wb') as f: f.write(data[::-1])\nopen('void', 'w').close()",
		Files: []cellar.File{{Path: "in/raw.bin", Content: []byte("\x00\xff\r\n")}},
	})
	must(t, failure(result, err))
	var got []string
	for _, file := range result.Files {
		got = append(got, fmt.Sprintf("%s %d %s %q %v", file.Path, file.Size, file.MIMEType, file.Content, file.Content != nil))
	}
	slices.Sort(got)
	if want := []string{`turned.csv 4 text/csv "\n\r\xff\x00" true`, `void 0 application/octet-stream "" true`}; !slices.Equal(got, want) {
		t.Errorf("got the files %q, want %q", got, want)
	}
}

func queueCells(t *testing.T, sandbox *cellar.Sandbox) {
	wantValue(t, sandbox, "import time\ntotal = 0", "")
	failures := make([]error, 10)
	var callers sync.WaitGroup
	for i := range failures {
		callers.Go(func() {
			result, err := sandbox.Run(t.Context(), fmt.Sprintf("before = total\ntime.sleep(0.005)\ntotal = before + 1\nprint(%d)", i))
			if failures[i] = failure(result, err); failures[i] == nil && result.Stdout != fmt.Sprintln(i) {
				failures[i] = fmt.Errorf("caller %d got %s", i, summarize(result))
			}
		})
	}
	callers.Wait()
	must(t, errors.Join(failures...))
	wantValue(t, sandbox, "total", fmt.Sprint(len(failures)))
}

// cancelEarly cancels cells at about the moment they start or end.
func cancelEarly(t *testing.T, sandbox *cellar.Sandbox) {
	wantValue(t, sandbox, "import time\nsteady = 3", "")
	for round := range 40 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(round)*20*time.Microsecond)
		result, err := sandbox.Run(ctx, []string{"sum(range(9000))", "time.sleep(600)"}[round%2])
		cancel()
		if err != nil {
			wantError(t, "a cell that did not start", err, context.DeadlineExceeded)
		} else if result.State != cellar.StateKept || result.Status != cellar.StatusOK && result.Status != cellar.StatusTimeout {
			t.Fatalf("round %d: %s", round, summarize(result))
		}
		wantValue(t, sandbox, "time.sleep(0.002)\nsteady", "3")
	}
}
