package cellartest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cellar/cellar"
)

// FakeSandbox is a [Fake]'s side of one sandbox. Its files are in memory, even
// where the request names a lasting workspace.
type FakeSandbox struct {
	// Request is what the sandbox was made with.
	Request cellar.Request

	fake *Fake
	life context.Context
	end  context.CancelCauseFunc

	lastPID atomic.Int32

	mu       sync.Mutex
	files    map[string]fakeFile
	kernels  []string
	cells    map[string]int
	controls []Control
	signals  []cellar.Signal
}

// Control is an action that a [FakeSandbox] was asked to take on a kernel.
type Control struct {
	Kernel string
	Action cellar.KernelAction
}

func newFakeSandbox(fake *Fake, request cellar.Request) *FakeSandbox {
	s := &FakeSandbox{Request: request, fake: fake, files: map[string]fakeFile{}, cells: map[string]int{}}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.lastPID.Store(100)
	return s
}

// Controls returns the checkpoints, restarts and other kernel actions so far.
func (s *FakeSandbox) Controls() []Control {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.controls)
}

// Signals returns the signals, other than SIGKILL, that were sent to background commands so far.
func (s *FakeSandbox) Signals() []cellar.Signal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.signals)
}

// Kill makes the sandbox die, as if its machine had gone.
func (s *FakeSandbox) Kill() { s.end(fmt.Errorf("%w: its process died", cellar.ErrLost)) }

// Err is nil until the sandbox is closed or killed.
func (s *FakeSandbox) Err() error { return context.Cause(s.life) }

// fakeInstance keeps the back-end contract's methods out of FakeSandbox's own.
type fakeInstance struct {
	cellar.UnsupportedInstance
	*FakeSandbox
}

func (i fakeInstance) Err() error { return i.FakeSandbox.Err() }

func (i fakeInstance) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	if err := i.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(i.life, cancel)()
	call := Call{execution, i.FakeSandbox}
	handler := i.fake.record(call)
	if execution.Background() {
		execution.Started(int(i.lastPID.Add(1)))
	}
	result, err := handler(ctx, call)
	if err != nil {
		return nil, err
	}

	// The manager edits results, and a scripted one is used again.
	result.Files = slices.Clone(result.Files)
	if result.Error != nil {
		result.Error = new(*result.Error)
	}
	for n, file := range result.Files {
		if file.Content != nil {
			i.SetFile(file.Path, file.Content)
			result.Files[n].Size = int64(len(file.Content))
		}
	}
	if result.Status == "" {
		result.Status = i.status(ctx, &result)
	}
	if !execution.Shell {
		result.Cell = i.nextCell(execution.Kernel)
	} else if result.ExitCode == nil && result.Status == cellar.StatusOK {
		result.ExitCode = new(0)
	}
	return &result, nil
}

func (i fakeInstance) status(ctx context.Context, result *cellar.Result) cellar.Status {
	switch {
	case i.Err() != nil:
		return cellar.StatusCrashed
	case ctx.Err() != nil:
		return cellar.StatusCancelled
	case result.Error != nil, result.ExitCode != nil && *result.ExitCode != 0:
		return cellar.StatusError
	}
	return cellar.StatusOK
}

func (i fakeInstance) nextCell(kernel string) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !slices.Contains(i.kernels, kernel) {
		i.kernels = append(i.kernels, kernel)
	}
	i.cells[kernel]++
	return i.cells[kernel]
}

func (i fakeInstance) Control(_ context.Context, kernel string, action cellar.KernelAction) error {
	if err := i.Err(); err != nil {
		return err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.controls = append(i.controls, Control{kernel, action})
	if action == cellar.KernelRestart || action == cellar.KernelClose {
		delete(i.cells, kernel)
	}
	if action == cellar.KernelClose {
		i.kernels = slices.DeleteFunc(i.kernels, func(name string) bool { return name == kernel })
	}
	return nil
}

func (i fakeInstance) Signal(_ context.Context, _ int, signal cellar.Signal) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.signals = append(i.signals, signal)
	return i.Err()
}

func (i fakeInstance) Inspect(context.Context) (cellar.Runtime, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return cellar.Runtime{Python: "3.12.0", Kernels: slices.Clone(i.kernels)}, i.Err()
}

func (i fakeInstance) Usage(context.Context) (usage cellar.Usage, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for file := range maps.Values(i.files) {
		usage.Disk += int64(len(file.content))
	}
	return usage, i.Err()
}

func (i fakeInstance) SetNetwork(_ context.Context, _, _ cellar.Network) error { return i.Err() }
func (i fakeInstance) SetSecrets(context.Context, []cellar.Secret) error       { return i.Err() }

func (i fakeInstance) Close(context.Context) error {
	i.end(cellar.ErrClosed)
	return nil
}
