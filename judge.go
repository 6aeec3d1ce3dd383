package cellar

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	maxCases           = 10_000
	maxWaitingPrograms = 50_000 // of one tenant
	defaultCPUTime     = 10 * time.Second
	defaultCompileTime = time.Minute
	// casesPerSandbox is how many it takes for another sandbox beside the first to pay.
	casesPerSandbox = 16
	// judgeTurn is how long a program's cases go on while other programs wait.
	judgeTurn = time.Second
)

// Submission is a program with its test cases, for [Manager.Judge].
type Submission struct {
	// Language is python, which is the default, cpp, go, java, javascript or bash.
	Language string
	Code     string
	// Cases has 1 to 10,000.
	Cases []Case
	// Files are in the workspace of every case. Only Path and Content count.
	Files []File
	// Collect names files to bring back after each case.
	Collect []string

	// CPUTime limits each case, with all its threads and processes: 10 s.
	CPUTime time.Duration
	// WallTime is the backstop for one that sleeps, and leaves out its waits
	// for a processor: twice CPUTime, and a second.
	WallTime time.Duration
	// CompileTime limits the compiler's CPU time: a minute.
	CompileTime time.Duration
	// Memory limits each case, in bytes: the sandbox's limit, which is also the most.
	Memory int64
	// Exact compares output byte for byte. Otherwise space at the end of a line or of the output does not count.
	Exact bool
	// Spec is laid over the manager's default.
	Spec Spec
	// Reserve, if set, is asked for the memory that the results take, as by [WithReserve]. If it refuses, the
	// output of a case that expects one is cut short. For any other output or a collected file, the call gets ErrFull.
	Reserve func(size int64) bool
}

// Case is one run of a program.
type Case struct {
	Stdin string `json:"stdin,omitempty"`
	// Expected is what it must print, and never enters the sandbox. If it is nil, ending well is enough.
	Expected *string `json:"expected,omitempty"`
}

// Verdict says how a case, or a whole submission, did.
type Verdict string

// The verdicts.
const (
	VerdictAccepted     Verdict = "accepted"
	VerdictWrongAnswer  Verdict = "wrong_answer"
	VerdictRuntimeError Verdict = "runtime_error" // an exit code other than 0
	VerdictTimeLimit    Verdict = "time_limit"
	VerdictMemoryLimit  Verdict = "memory_limit"
	VerdictOutputLimit  Verdict = "output_limit"
	VerdictCompileError Verdict = "compile_error"
	VerdictJudgeError   Verdict = "judge_error" // Cellar's own failure, which says nothing about the program
)

// Judgement is the outcome of a [Submission].
type Judgement struct {
	// Verdict is VerdictJudgeError if any case's is, and otherwise that of the first case that was not accepted.
	Verdict Verdict `json:"verdict"`
	// Passed counts the accepted cases.
	Passed int `json:"passed"`
	// Compile is set for a language that is compiled.
	Compile *CaseResult `json:"compile,omitempty"`
	// Cases is in the order of the submission's.
	Cases []CaseResult `json:"cases"`
}

// CaseResult is the outcome of a [Case].
type CaseResult struct {
	Verdict         Verdict `json:"verdict"`
	CPUMS           float64 `json:"cpu_ms"`
	DurationMS      float64 `json:"duration_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	ExitCode        *int    `json:"exit_code,omitempty"`
	// Stdout is left out when it is as expected. With Stderr, it is cut in the middle to 4 KiB
	// in a case that expects an output, and otherwise to Limits.Output. Once a submission's
	// results hold Limits.FileContents, the rest have 256 bytes of each.
	Stdout         string `json:"stdout,omitempty"`
	Stderr         string `json:"stderr,omitempty"`
	TruncatedBytes int64  `json:"truncated_bytes,omitempty"`
	// Files has those of Submission.Collect that were there and fit.
	Files []File `json:"files,omitempty"`
	// Error explains VerdictJudgeError.
	Error string `json:"error,omitempty"`
}

// Trial has an [Instance] with [FeatureTrials] run an [Execution] as a test case. Its
// status is StatusTimeout or StatusOutOfMemory if it went over a limit at any time.
// The instance is given no cell, and no file after its first trial.
type Trial struct {
	// Python says that the code is a Python program, and not a command line.
	Python            bool
	CPUTime, WallTime time.Duration
	Memory            int64
	// Last says that no trial will follow.
	Last bool
	// Untouched is set by the instance if the trial left nothing that another could find.
	Untouched bool
}

// judges are a tenant's turns at grading. Two for each core keep the cores busy while sandboxes are made.
type judges struct {
	turns   func() chan struct{}
	waiting atomic.Int64
}

func newJudges() *judges {
	return &judges{turns: sync.OnceValue(func() chan struct{} { return make(chan struct{}, 2*runtime.GOMAXPROCS(0)) })}
}

// Judge runs a program against its test cases, each in a fresh process that finds no
// trace of another. Any number of calls may be made at once: they wait their turn, also
// for room under the caps. An error means that the submission is malformed, that its
// language is not installed, that there is no room for it, or that ctx or the manager has ended.
func (m *Manager) Judge(ctx context.Context, submission Submission) (*Judgement, error) {
	g, err := m.newGrading(ctx, submission)
	if err != nil {
		return nil, err
	}
	defer m.judges.waiting.Add(-1)
	if m.judges.waiting.Add(1) > maxWaitingPrograms {
		return nil, errorf(ErrFull, "%d programs are waiting to be graded: wait for some to end", maxWaitingPrograms)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The cases begin in the compiler's turn, or a whole burst would be built, and held here, before any of it ran.
	first := g.takeTurn(ctx)
	if first == nil {
		return nil, ctx.Err()
	}
	judgement := &Judgement{Cases: make([]CaseResult, len(g.Cases))}
	if judgement.Compile, err = first.compile(ctx); err != nil {
		first.endTurn()
		return nil, err
	}
	if compiled := judgement.Compile; compiled != nil && compiled.Verdict != VerdictAccepted {
		first.endTurn()
		failed := CaseResult{Verdict: VerdictCompileError}
		if compiled.Verdict == VerdictJudgeError {
			failed = CaseResult{Verdict: VerdictJudgeError, Error: compiled.Error}
		}
		judgement.Cases = slices.Repeat([]CaseResult{failed}, len(g.Cases))
		return judgement.sum(), nil
	}
	var workers sync.WaitGroup
	for range min(1+(len(g.Cases)-1)/casesPerSandbox, cap(m.judges.turns())) {
		turn := first
		first = nil
		workers.Go(func() {
			if err := g.work(ctx, turn, judgement.Cases); err != nil {
				stop(err)
			}
		})
	}
	if workers.Wait(); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return judgement.sum(), nil
}

func (j *Judgement) sum() *Judgement {
	j.Verdict = VerdictAccepted
	for _, each := range j.Cases {
		if each.Verdict == VerdictAccepted {
			j.Passed++
		} else if j.Verdict == VerdictAccepted || each.Verdict == VerdictJudgeError {
			j.Verdict = each.Verdict
		}
	}
	return j
}

// grading is a submission in progress, with its defaults filled in.
type grading struct {
	Submission
	manager  *Manager
	limits   Limits
	language toolchain
	next     atomic.Int64  // the first case that no worker has taken
	allTaken chan struct{} // closed when there is none
	room     atomic.Int64  // for output and files in the results

	buildSize int64
	// mayWait reports whether there is room to hold what the compiler made while other programs have their turns.
	mayWait func() bool
}

func (m *Manager) newGrading(ctx context.Context, s Submission) (*grading, error) {
	s.Spec.NoRecovery = true
	request, err := m.newRequest(ctx, "", s.Spec)
	if err != nil {
		return nil, err
	}
	limits := request.Spec.Limits
	s.CPUTime, s.CompileTime, s.Memory = cmp.Or(s.CPUTime, defaultCPUTime), cmp.Or(s.CompileTime, defaultCompileTime), cmp.Or(s.Memory, limits.Memory)
	s.WallTime = cmp.Or(s.WallTime, 2*min(s.CPUTime, 24*time.Hour)+time.Second)
	if s.Reserve == nil {
		s.Reserve = func(int64) bool { return true }
	}
	g := &grading{Submission: s, manager: m, limits: limits, allTaken: make(chan struct{})}
	g.mayWait = sync.OnceValue(func() bool { return g.Reserve(g.buildSize) })
	g.room.Store(int64(limits.FileContents))
	g.language, err = toolchainOf(s.Language, s.Code)
	switch {
	case len(s.Cases) == 0 || len(s.Cases) > maxCases:
		return nil, errorf(ErrInvalid, "the program has %d test cases: give 1 to %d", len(s.Cases), maxCases)
	case s.Memory < 1<<20 || s.Memory > limits.Memory:
		return nil, errorf(ErrInvalid, "the memory limit of a case is out of range: give 1 MiB to the sandbox's %s", bytesize.Format(limits.Memory))
	case len(s.Files)+len(s.Collect) > maxResultFiles:
		return nil, errorf(ErrInvalid, "there are too many files to write or collect: give at most %d", maxResultFiles)
	case max(s.CPUTime, s.CompileTime) > 24*time.Hour || s.WallTime > 49*time.Hour:
		return nil, errorf(ErrInvalid, "a time limit is too long: give at most a day")
	}
	for _, file := range s.Files {
		_, failure := cleanPath(file.Path)
		err = cmp.Or(err, failure)
	}
	if g.language.file != "" {
		g.Files = append(slices.Clone(s.Files), File{Path: g.language.file, Content: []byte(s.Code)})
	}
	if g.language.needs == "node" {
		g.Files = append(g.Files, nodePrelude)
	}
	return g, cmp.Or(err, validateCode(s.Code, limits), m.capabilities.require(FeatureTrials),
		checkTime("CPU time", s.CPUTime), checkTime("wall time", s.WallTime), checkTime("compile time", s.CompileTime))
}
