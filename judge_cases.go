package cellar

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/text/clip"
)

const (
	// roomTimeout is how long a case waits for a sandbox while the caps are reached.
	roomTimeout = 10 * time.Minute
	// A case that our own failure spoils is run this often.
	maxTries = 3
	// What is kept of a case's output: when it has an expected one, and when the results are full.
	shownOutput, leastOutput = 4 << 10, 256
	maxBuildSize             = 256 << 20
	// collectedCost is charged for each collected file beside its name, so that empty ones are not free.
	collectedCost = 128
)

var errResultsFull = errorf(ErrFull, "there is no memory for the program's output and files beside the other results in progress: send it again when some have ended")

// bench is a turn at grading, with a sandbox in which nothing has left a trace.
type bench struct {
	*grading
	sandbox *Sandbox // nil until it is needed
	since   time.Time
}

// takeTurn returns nil if ctx ends first, or no case is left.
func (g *grading) takeTurn(ctx context.Context) *bench {
	select {
	case g.manager.judges.turns() <- struct{}{}:
		return &bench{grading: g, since: time.Now()}
	case <-g.allTaken:
	case <-ctx.Done():
	}
	return nil
}

func (b *bench) endTurn() {
	b.discard()
	<-b.manager.judges.turns()
}

func (b *bench) discard() {
	if b.sandbox != nil {
		_ = b.sandbox.Close() // a failure is logged
		b.sandbox = nil
	}
}

// open makes a sandbox with the submission's files.
func (b *bench) open(ctx context.Context) error {
	for wait, began := time.Millisecond, time.Now(); b.sandbox == nil; wait = min(2*wait, time.Second) {
		request, err := b.manager.newRequest(ctx, "", b.Spec)
		if request.OneCell = true; err == nil {
			b.sandbox, err = b.manager.create(ctx, request)
		}
		if err == nil {
			return b.furnish(ctx)
		} else if !errors.Is(err, ErrFull) || time.Since(began) > roomTimeout {
			return err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *bench) furnish(ctx context.Context) error {
	built := false
	for _, file := range b.Files {
		built = built || isBelow(file.Path, buildFolder)
		if err := b.sandbox.WriteFile(ctx, file.Path, bytes.NewReader(file.Content)); err != nil {
			return err
		}
	}
	if !built {
		return nil
	}
	result, err := b.sandbox.Shell(ctx, "chmod -R u+x "+buildFolder)
	if err == nil && result.Status != StatusOK {
		err = fmt.Errorf("the program cannot be made executable: %.200s", cmp.Or(result.Stderr, result.Hint))
	}
	return err
}

// compile returns nil for a language that is not compiled. It adds what it has built to the files.
func (b *bench) compile(ctx context.Context) (*CaseResult, error) {
	g := b.grading
	if g.language.needs == "" {
		return nil, nil
	}
	defer func() {
		b.discard()
		b.since = time.Now()
	}()
	const missing = 127
	line := fmt.Sprintf("%scommand -v %s >/dev/null || exit %d; mkdir -p %s; %s", toolPath, g.language.needs, missing, buildFolder, g.language.compile)
	trial := Trial{CPUTime: g.CompileTime, WallTime: 2 * g.CompileTime, Memory: g.limits.Memory, Last: true}
	result, err := b.try(ctx, line, trial, Case{}, b.keepBuild)
	switch {
	case err != nil:
		return nil, err
	case result.ExitCode != nil && *result.ExitCode == missing:
		return nil, errorf(ErrUnsupported, "the sandbox has no %s: install it on this machine, or in the image", g.language.needs)
	case g.language.compile == "" && result.Verdict == VerdictAccepted:
		return nil, nil
	case g.language.compile == "":
		return &CaseResult{Verdict: VerdictJudgeError, Error: cmp.Or(result.Error, "the search for "+g.language.needs+" failed")}, nil
	}
	return &result, nil
}

func (b *bench) keepBuild(ctx context.Context, result *CaseResult) error {
	if result.Verdict != VerdictAccepted {
		return nil
	}
	entries, err := b.sandbox.ListFiles(ctx, buildFolder, 0)
	built, room := []File{}, int64(maxBuildSize)
	for _, entry := range entries {
		if entry.Type != TypeFile || !isWorkspaceFile(entry.Path) || err != nil {
			continue
		}
		file := File{Path: entry.Path}
		file.Content, err = b.read(ctx, entry.Path, room+1)
		if room -= int64(len(file.Content)); room < 0 || len(built) == maxResultFiles {
			result.Verdict, result.Stderr = VerdictOutputLimit, "What the compiler made is over 256 MiB, or 1,000 files."
			return nil
		}
		built = append(built, file)
	}
	if err == nil {
		b.Files, b.buildSize = append(b.Files, built...), maxBuildSize-room
	}
	return err
}

func (b *bench) read(ctx context.Context, name string, limit int64) ([]byte, error) {
	reader, err := b.sandbox.ReadFile(ctx, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	return io.ReadAll(io.LimitReader(reader, limit))
}

// work takes cases until there are none left. It begins with the turn b, unless that is nil.
func (g *grading) work(ctx context.Context, b *bench, results []CaseResult) (err error) {
	trial, code := Trial{Python: g.language.run == "", CPUTime: g.CPUTime, WallTime: g.WallTime, Memory: g.Memory}, g.Code
	if !trial.Python {
		code = toolPath + "exec " + g.language.run
	}
	left := func() bool { return int(g.next.Load()) < len(results) }
	if b == nil {
		b = g.takeTurn(ctx)
	}
	for ; b != nil; b = g.takeTurn(ctx) {
		for err == nil && left() && (time.Since(b.since) < judgeTurn || !g.mayWait()) {
			if i := int(g.next.Add(1)) - 1; i < len(results) {
				if i == len(results)-1 {
					close(g.allTaken)
				}
				trial.Last = !left()
				results[i], err = b.try(ctx, code, trial, g.Cases[i], b.collect)
			}
		}
		if b.endTurn(); err != nil || !left() {
			return err
		}
	}
	return nil
}

func (b *bench) collect(ctx context.Context, result *CaseResult) error {
	for _, name := range b.Collect {
		content, err := b.read(ctx, name, max(b.room.Load(), 0)+1)
		cost := int64(len(content) + len(name) + collectedCost)
		switch {
		case isGone(err):
			return err
		case err != nil:
		case b.room.Add(-cost) < 0:
			b.room.Add(cost) // a smaller one may still fit
		case !b.Reserve(textCopies * cost):
			return errResultsFull
		default:
			result.Files = append(result.Files, File{Path: name, Size: int64(len(content)), Content: content})
		}
	}
	return nil
}

// try runs a case, and again in a new sandbox if the failure was ours. It calls after while the sandbox is still there.
func (b *bench) try(ctx context.Context, code string, trial Trial, test Case, after func(context.Context, *CaseResult) error) (result CaseResult, err error) {
	for range maxTries {
		if err = b.open(ctx); err == nil {
			result, err = b.run(ctx, code, &trial, test)
		}
		if err == nil {
			err = after(ctx, &result)
		}
		if err != nil || !trial.Untouched {
			b.discard()
		}
		switch {
		case ctx.Err() != nil:
			return result, ctx.Err()
		case err == nil, errors.Is(err, errManagerClosed), errors.Is(err, errResultsFull), errors.Is(err, ErrInvalid), errors.Is(err, ErrUnsupported):
			return result, err
		}
	}
	return CaseResult{Verdict: VerdictJudgeError, Error: err.Error()}, nil
}

// run returns an error for any outcome that is not the program's own doing.
func (b *bench) run(ctx context.Context, code string, trial *Trial, test Case) (CaseResult, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var stdout strings.Builder
	limit := b.limits.Output
	if test.Expected != nil {
		limit += 2 * len(*test.Expected)
	}
	execution := Execution{
		Code: code, Shell: true, Trial: trial, Env: map[string]string{"MEMORY_MB": strconv.FormatInt(trial.Memory>>20, 10)},
		Timeout: time.Minute + 50*trial.WallTime, // on a machine that is this slow, no verdict is given
	}
	if trial.Untouched = false; test.Stdin != "" {
		execution.Stdin = strings.NewReader(test.Stdin)
	}
	ran, err := b.sandbox.perform(ctx, execution, &settings{output: func(output Output) {
		if output.Kind == OutputStdout && stdout.Len() <= limit {
			if stdout.WriteString(output.Text); stdout.Len() > limit {
				stop()
			}
		}
	}})
	if err != nil {
		return CaseResult{}, err
	}
	result := CaseResult{CPUMS: ran.CPUMS, DurationMS: ran.DurationMS, PeakMemoryBytes: ran.PeakMemoryBytes, ExitCode: ran.ExitCode}
	switch {
	case ran.ServerFull, ran.Status == StatusCrashed, ran.Status == StatusCancelled && stdout.Len() <= limit:
		return result, fmt.Errorf("the case could not be run to its end: %s", cmp.Or(ran.Hint, string(ran.Status)))
	case ran.Status == StatusTimeout && ran.DurationMS >= float64(execution.Timeout.Milliseconds()):
		return result, errors.New("the machine was too busy to run the case")
	case stdout.Len() > limit:
		result.Verdict = VerdictOutputLimit
	case ran.Status == StatusOutOfMemory, ran.Status == StatusError && outOfMemory.MatchString(ran.Stderr):
		result.Verdict = VerdictMemoryLimit
	case ran.Status == StatusTimeout:
		result.Verdict = VerdictTimeLimit
	case ran.Status != StatusOK:
		result.Verdict = VerdictRuntimeError
	case test.Expected != nil && !b.matches(stdout.String(), *test.Expected):
		result.Verdict = VerdictWrongAnswer
	default:
		result.Verdict = VerdictAccepted
	}
	if result.Stderr, err = b.keep(ran.Stderr, test, &result); err == nil && (test.Expected == nil || result.Verdict != VerdictAccepted) {
		result.Stdout, err = b.keep(stdout.String(), test, &result)
	}
	return result, err
}

// keep returns as much of one of a case's streams as its result may have, and counts the rest there.
func (g *grading) keep(text string, test Case, result *CaseResult) (string, error) {
	limit := g.limits.Output
	if test.Expected != nil {
		limit = min(limit, shownOutput)
	}
	switch size := int64(min(len(text), limit)); {
	case g.room.Add(-size) < 0:
		limit = leastOutput
	case size <= leastOutput || g.Reserve(textCopies*size):
	case test.Expected == nil: // the caller may score this output, and would take a part for a wrong answer
		return "", errResultsFull
	default:
		limit = leastOutput
	}
	text, cut := clip.Middle(text, limit)
	result.TruncatedBytes += cut
	return text, nil
}

func (g *grading) matches(output, expected string) bool {
	return output == expected || !g.Exact && trimEnds(output) == trimEnds(expected)
}

func trimEnds(text string) string {
	var trimmed strings.Builder
	for line := range strings.Lines(text) {
		trimmed.WriteString(strings.TrimRight(line, " \t\r\n"))
		trimmed.WriteByte('\n')
	}
	return strings.TrimRight(trimmed.String(), "\n")
}
