package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/terminal"
)

func init() { register(newJudgeCommand) }

func newJudgeCommand(shared *sharedFlags) *cobra.Command {
	var out string
	var cpuTime time.Duration
	cmd := &cobra.Command{
		Use:   "judge FILE",
		Short: "Grade the programs in a JSON Lines file against their test cases",
		Long: "Grade the programs in a JSON Lines file. Each line is like\n\n" +
			`  {"id": "a", "code": "print(2 * int(input()))", "cases": [{"stdin": "21", "expected": "42"}]}` + "\n\n" +
			"With --out, a run that was interrupted goes on where it stopped.\n" +
			"Exits 0 when all have been graded, whatever their verdicts, 1 when some have not, and 2 when none could be.",
		Example: "  cellar judge solutions.jsonl --out verdicts.jsonl --cpu-time 2s --memory 256MiB",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one file: `cellar judge FILE`")
			}
			results, err := openResults(out, args[0], cmd.OutOrStdout())
			if err != nil {
				return err
			}
			defer results.close()
			j := &judging{results: results, notes: cmd.ErrOrStderr(), cpuTime: cpuTime, memory: shared.spec.Limits.Memory, verdicts: map[cellar.Verdict]int{}}
			return j.run(cmd, shared, args[0])
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "JSON Lines `FILE` to add the verdicts to (default standard output)")
	cmd.Flags().Var(durationValue(&cpuTime), "cpu-time", "limit for a case whose line gives none (default 10s)")
	return cmd
}

// judging is one run of `cellar judge`.
type judging struct {
	results *results
	notes   io.Writer
	cpuTime time.Duration
	memory  int64

	mu                  sync.Mutex
	verdicts            map[cellar.Verdict]int
	total, done, failed int
	drawn               time.Time
}

func (j *judging) run(cmd *cobra.Command, shared *sharedFlags, path string) error {
	var programs []place
	if err := readPrograms(path, func(program *submitted) error { // before any is run
		programs = append(programs, place{program.line, digestOf(program.text, j.cpuTime, j.memory)})
		return nil
	}); err != nil {
		return err
	}
	j.total = len(programs)
	config, managerConfig := shared.briefBackendConfig(j.notes), shared.managerConfig()
	config.Spares = 0
	if managerConfig.StateDir = ""; j.memory > 0 { // which limits a case, and not its compiler
		managerConfig.Spec.Limits.Memory = 0
		if j.memory > cellar.DefaultLimits().Memory {
			managerConfig.Spec.Limits.Memory = j.memory
		}
	}
	manager, err := openManager(cmd, config, managerConfig)
	if err != nil {
		return err
	}
	defer closeManager(cmd, manager)
	if err := manager.Warm(cmd.Context(), cellar.Spec{}); err != nil {
		return stopCause(cmd.Context(), err)
	}
	if err := j.results.match(programs, j.notes); err != nil {
		return err
	}
	graders, ctx := errgroup.WithContext(cmd.Context())
	graders.SetLimit(4 * runtime.GOMAXPROCS(0))
	err = readPrograms(path, func(program *submitted) error {
		program.digest = digestOf(program.text, j.cpuTime, j.memory)
		if verdict, done := j.results.done[place{program.line, program.digest}]; done {
			j.count(verdict, nil)
		} else {
			graders.Go(func() error { return j.grade(ctx, manager, program) })
		}
		return ctx.Err()
	})
	if err = cmp.Or(graders.Wait(), err); cmd.Context().Err() != nil {
		err = nil
	}
	j.summarize()
	if err != nil {
		printError(j.notes, err)
	}
	if err != nil || j.done < j.total {
		return exitFailed
	}
	return nil
}

// grade writes no result for a failure that is not the program's, so that the next run tries it again.
func (j *judging) grade(ctx context.Context, manager *cellar.Manager, program *submitted) error {
	submission := program.Library()
	submission.CPUTime, submission.Memory = cmp.Or(submission.CPUTime, j.cpuTime), cmp.Or(submission.Memory, j.memory)
	judgement, err := manager.Judge(ctx, submission)
	if err == nil && judgement.Verdict == cellar.VerdictJudgeError {
		at := slices.IndexFunc(judgement.Cases, func(each cellar.CaseResult) bool { return each.Verdict == cellar.VerdictJudgeError })
		err = errors.New(judgement.Cases[at].Error)
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		j.count("", fmt.Errorf("line %d was not graded: %w", program.line, err))
		return nil
	} else if err := j.results.add(program, judgement); err != nil {
		return err
	}
	j.count(judgement.Verdict, nil)
	return nil
}

const clearLine = "\r\x1b[K"

func (j *judging) hasBar() bool {
	file, ok := j.notes.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (j *judging) count(verdict cellar.Verdict, failure error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if failure == nil {
		j.verdicts[verdict]++
		j.done++
	} else if j.failed++; j.failed <= 10 {
		j.clearBar()
		_, _ = fmt.Fprintln(j.notes, terminal.Line(withFlags(failure.Error())))
	}
	if time.Since(j.drawn) > 100*time.Millisecond && j.hasBar() {
		const width = 30
		filled := width * (j.done + j.failed) / max(j.total, j.done+j.failed)
		_, _ = fmt.Fprintf(j.notes, "%s[%-*s] %d of %d, %d accepted", clearLine, width, strings.Repeat("=", filled), j.done, j.total, j.verdicts[cellar.VerdictAccepted])
		j.drawn = time.Now()
	}
}

func (j *judging) clearBar() {
	if j.hasBar() {
		_, _ = io.WriteString(j.notes, clearLine)
	}
}

func (j *judging) summarize() {
	j.clearBar()
	summary := fmt.Sprintf("graded %d of %d", j.done, j.total)
	for _, verdict := range slices.Sorted(maps.Keys(j.verdicts)) {
		summary += fmt.Sprintf(", %d %s", j.verdicts[verdict], verdict)
	}
	if j.done < j.total && j.results.file != nil {
		summary += "; run the same command again for the rest"
	}
	_, _ = fmt.Fprintln(j.notes, terminal.Line(summary))
}
