package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/text/clip"
)

const (
	maxChangedFiles = 1000
	maxHint         = 4096
)

// Transcript follows the frames of one call, and makes an execution's result of them.
type Transcript struct {
	// Output, if set, takes an execution's output.
	Output func(cellar.Output)
	// Data gathers the bytes of a file, if Reading is set.
	Data    bytes.Buffer
	Reading bool
	// Done is set by the call's last frame.
	Done bool

	started func(pid int)
	kernel  wire.KernelReport
	skipped int // displays that there was no room for
	reply   []byte
	// clearNext is set from clear_output(wait=True) until the next output.
	clearNext bool
}

// Add takes in a batch of whole frames.
func (t *Transcript) Add(batch []byte) error {
	for reader := bufio.NewReader(bytes.NewReader(batch)); !t.Done; {
		f, err := wire.Read(reader, len(batch))
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return wire.ErrMalformed
		}
		t.add(f)
	}
	return nil
}

// add takes in a frame, whose payload is nil if there was no room for it.
func (t *Transcript) add(f wire.Frame) {
	switch {
	case f.Kind == wire.Done:
		t.Done, t.reply = true, f.Payload
	case f.Kind == wire.Outcome && f.Payload == nil:
		t.kernel = failure("the cell's exception was too large for the server to take in now")
	case f.Kind == wire.Outcome:
		var kernel wire.KernelReport
		if json.Unmarshal(f.Payload, &kernel) != nil {
			kernel = failure("the kernel sent a malformed outcome")
		}
		t.kernel = kernel
	case f.Kind == wire.Data && t.Reading:
		t.Data.Write(f.Payload)
	case f.Kind == wire.Data && t.started != nil:
		if pid, err := strconv.ParseInt(string(f.Payload), 10, 32); err == nil {
			t.started(int(pid))
		}
	case t.Output == nil:
	case f.Payload == nil:
		t.skipped++
	case f.Kind == wire.Stdout:
		t.pass(cellar.Output{Kind: cellar.OutputStdout, Text: string(f.Payload)})
	case f.Kind == wire.Stderr:
		t.pass(cellar.Output{Kind: cellar.OutputStderr, Text: string(f.Payload)})
	case f.Kind == wire.Display:
		t.passDisplay(cellar.OutputDisplay, f.Payload)
	case f.Kind == wire.Value:
		t.passDisplay(cellar.OutputValue, f.Payload)
	}
}

func failure(message string) wire.KernelReport {
	return wire.KernelReport{Error: &cellar.Exception{Name: "RuntimeError", Message: message}}
}

// between spots the two messages that nearly every cell ends with, which then need no JSON decoder.
func between(payload []byte, prefix, suffix string) ([]byte, bool) {
	rest, hasPrefix := bytes.CutPrefix(payload, []byte(prefix))
	rest, hasSuffix := bytes.CutSuffix(rest, []byte(suffix))
	return rest, hasPrefix && hasSuffix
}

// count is negative for anything but digits.
func count(digits []byte) int64 {
	if number, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
		return number
	}
	return -1
}

func decodeReport(payload []byte) (wire.Report, error) {
	if rest, ok := between(payload, `{"cell":`, `}`); ok {
		cell, rest, _ := bytes.Cut(rest, []byte(`,"cpu":`))
		cpu, peak, _ := bytes.Cut(rest, []byte(`,"peak":`))
		if cell, cpu, peak := count(cell), count(cpu), count(peak); min(cell, cpu, peak) >= 0 && cell <= math.MaxInt32 {
			return wire.Report{Cell: int(cell), CPUMicros: cpu, PeakMemory: peak}, nil
		}
	}
	var r wire.Report
	err := wire.DecodeBounded(payload, &r, wire.ReplyDepth, maxChangedFiles)
	return r, err
}

func (t *Transcript) conclude(ctx context.Context, r wire.Report) (*cellar.Result, error) {
	kernel := t.kernel
	if r.Errno == "ECANCELED" && ctx.Err() != nil {
		return nil, ctx.Err()
	} else if slices.Contains([]string{"ENOENT", "ENOTDIR", "EACCES", "ELOOP", "ENAMETOOLONG", "ENOEXEC"}, r.Errno) { // a bad path, or no runtime
		return nil, fmt.Errorf("the sandbox could not start the code: %w", &r.Refusal)
	} else if r.Errno != "" {
		return nil, fmt.Errorf("the sandbox could not start the code: %w; end some of its processes, or reset it", &r.Refusal)
	}
	result := &cellar.Result{
		Status: cellar.StatusOK, Cell: r.Cell, Error: kernel.Error, ExitCode: cmp.Or(r.ExitCode, r.Died, kernel.ExitCode),
		TruncatedBytes:  min(max(0, r.TruncatedBytes), 1<<50) + min(max(0, kernel.TruncatedBytes), 1<<50),
		DroppedDisplays: min(max(0, kernel.DroppedDisplays), 1<<30) + t.skipped, DroppedFiles: max(0, r.DroppedFiles),
		CPUMS: float64(min(max(0, r.CPUMicros), 1<<42)) / 1000, PeakMemoryBytes: min(max(0, r.PeakMemory), 1<<50),
	}
	for _, file := range r.Files {
		result.Files = append(result.Files, cellar.File{Path: file.Path, Size: file.Size})
	}
	if r.State == cellar.StateRestored || r.State == cellar.StateLost {
		result.State, result.Recovery = r.State, r.Recovery
	}
	failed := kernel.Error != nil || r.Died != nil || r.ExitCode != nil && *r.ExitCode != 0
	switch {
	case r.EndedForMemory:
		result.Status = cellar.StatusOutOfMemory
		if r.Interrupted { // by the supervisor, which is no news
			result.Error = nil
		}
	case r.OverTime:
		result.Status = cellar.StatusTimeout
	case r.Interrupted:
		result.Status = cellar.StatusCancelled
	case kernel.OutOfMemory || failed && r.OutOfMemory:
		result.Status = cellar.StatusOutOfMemory
	case r.Died != nil:
		result.Status = cellar.StatusCrashed
	case failed:
		result.Status = cellar.StatusError
	case r.OutOfMemory:
		kernel.Notice = "A process that this code started was killed because the sandbox ran out of memory."
	}
	// A hint from here replaces the manager's, which matter more when anything else went wrong.
	if result.State == "" && result.Status == cellar.StatusOK {
		result.Hint = kernel.Notice
	} else if result.State == "" && result.Status == cellar.StatusError {
		result.Hint = kernel.Hint
	} else if result.State == cellar.StateLost && result.Status == cellar.StatusOK && kernel.Restart {
		result.Hint = "The kernel was restarted, and any lines after %restart did not run. Variables and imports are gone; files and installed packages remain."
	}
	result.Hint, _ = clip.Middle(result.Hint, maxHint)
	return result, nil
}
