package cellar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/clip"
)

const maxHintSize = 4096

// resultFacts is what the manager knows about an execution beyond its result.
type resultFacts struct {
	spec         *Spec
	execution    *Execution
	backend      *Capabilities
	lasting      bool // the workspace outlives the sandbox
	durable      bool // so does its last save
	oneCell      bool // no cell will follow, so the variables do not matter
	room         *resultRoom
	hostDiskFull bool     // the code found no room in a folder of the host's
	overLimit    error    // set if the execution took a lasting workspace over its limit
	stopped      error    // why the execution was told to stop
	ended        error    // why the sandbox has ended, if it has
	lossNotice   string   // set if the sandbox replaces one that has ended
	unread       []string // files whose contents were wanted but left out

	// These are set if the sandbox was resumed, and is not quite as it was.
	resumed      *Recovery
	resumeNotice string
}

// complete gives a result its final status, state and hint.
func (c *resultFacts) complete(result *Result) {
	if errors.Is(c.stopped, errReset) || errors.Is(c.stopped, errRolledBack) {
		c.ended = c.stopped
	}
	if result.Status == StatusCancelled || result.Status == StatusCrashed && c.ended != nil && c.stopped != nil {
		switch {
		case errors.Is(c.stopped, errTimeout), errors.Is(c.stopped, context.DeadlineExceeded):
			result.Status = StatusTimeout
		case errors.Is(c.stopped, ErrDiskFull), errors.Is(c.stopped, errInput):
			result.Status = StatusError
		case errors.Is(c.stopped, ErrLost):
			result.Status = StatusCrashed
		default:
			result.Status = StatusCancelled
		}
	}
	explainsLoss := result.State == StateLost && result.Hint != ""
	if result.State == "" && !c.execution.Shell {
		result.State = StateKept
	}
	hints := []string{result.Hint}
	if result.Hint == "" || result.ServerFull { // otherwise the back end knows better
		hints = []string{c.statusHint(result), c.causeHint(result), c.stateHint(result), c.omissionHint(result)}
	}
	if c.resumed != nil {
		if result.State == StateKept {
			result.State, result.Recovery = StateRestored, c.resumed
		}
		hints = slices.Insert(hints, 0, c.resumeNotice)
	}
	if errors.Is(c.ended, errRolledBack) {
		result.State = StateRestored
	} else if c.ended != nil {
		result.State = StateLost
	}
	if c.lossNotice != "" && !explainsLoss {
		result.State = StateLost
		hints = slices.Insert(hints, 0, c.lossNotice)
	}
	hints = slices.DeleteFunc(hints, func(hint string) bool { return hint == "" })
	result.Hint, _ = clip.Middle(strings.Join(hints, " "), maxHintSize)
}

func (c *resultFacts) statusHint(result *Result) string {
	subject := "cell"
	if c.execution.Shell {
		subject = "command"
	}
	switch {
	case (errors.Is(c.stopped, ErrDiskFull) || errors.Is(c.stopped, errInput)) && result.Status != StatusOK:
		return fmt.Sprintf("The %s was stopped because %v.", subject, c.stopped)
	case c.overLimit != nil:
		return fmt.Sprintf("After this %s, %v.", subject, c.overLimit)
	case result.Status == StatusTimeout && errors.Is(c.stopped, context.DeadlineExceeded):
		return fmt.Sprintf("The %s was stopped at its caller's timeout. Do less in one step.", subject)
	case result.Status == StatusTimeout && c.execution.Background():
		return fmt.Sprintf("The command was killed at its timeout of %v.", c.execution.Timeout)
	case result.Status == StatusTimeout && c.oneCell:
		return fmt.Sprintf("The cell was stopped at its timeout of %v. Do less in one run.", c.execution.Timeout)
	case result.Status == StatusTimeout:
		return fmt.Sprintf("The %s was stopped at its timeout of %v. Do less in one step, or start long work in the background.", subject, c.execution.Timeout)
	case c.hostDiskFull:
		return fmt.Sprintf("The %s failed because %v.", subject, errHostDisk)
	case result.ServerFull && c.ended == nil:
		return "The server was full: it had no memory left, and ended a process here although this sandbox was within its own limit. Try again later, or use less memory."
	case result.ServerFull: // the sandbox's end says why
	case result.Status == StatusOutOfMemory:
		return fmt.Sprintf("The %s ran out of memory%s. Work in chunks, use smaller types, or del what is no longer needed.",
			subject, c.limit(FeatureMemoryLimit, bytesize.Format(c.spec.Limits.Memory)))
	case result.Status == StatusCrashed && c.ended == nil:
		return "The " + c.runtime() + " process " + describeExit(result.ExitCode) + ". Avoid the call that ended it."
	}
	return ""
}

// limit gives a limit's figure only where the back end enforces it: elsewhere it was not the one reached.
func (c *resultFacts) limit(feature Feature, figure string) string {
	if !c.backend.Has(feature) {
		return ""
	}
	return " (the limit is " + figure + ")"
}

func describeExit(code *int) string {
	if code == nil {
		return "died"
	}
	signals := map[int]string{
		4: "an illegal instruction", 6: "an abort", 7: "a bus error", 8: "an arithmetic fault", 9: "SIGKILL, as when the machine or its container has no memory left",
		11: "a segmentation fault", 13: "SIGPIPE", 14: "an alarm that had no handler", 15: "SIGTERM",
	}
	if name, ok := signals[*code-128]; ok {
		return "died of " + name
	}
	return fmt.Sprintf("exited with code %d", *code)
}

func (c *resultFacts) stateHint(result *Result) string {
	switch {
	case errors.Is(c.ended, errReset):
		return "The sandbox was reset. " + whatIsGone(c.lasting)
	case errors.Is(c.ended, errRolledBack):
		return "The sandbox was rolled back: variables and files are those of the snapshot."
	case errors.Is(c.stopped, errManagerClosed) && c.durable:
		return "It was stopped because the process that runs the sandbox is shutting down. Variables and files are saved as it left them."
	case errors.Is(c.ended, ErrLost) && c.durable:
		return fmt.Sprintf("The sandbox has ended: %v. Its next use goes on from its last save, if it has one.", c.ended)
	case c.ended != nil:
		return fmt.Sprintf("The sandbox has ended: %v. %s", c.ended, whatIsGone(c.lasting))
	case c.oneCell:
		return ""
	}
	if result.State == StateKept && result.Status == StatusTimeout {
		return "Variables are kept, as the cell left them."
	}
	if result.State != StateRestored && result.State != StateLost {
		return ""
	}
	var recovery Recovery
	if result.Recovery != nil {
		recovery = *result.Recovery
	}
	hint := ""
	if recovery.BeforeCell {
		hint = "The " + c.runtime() + " process had died before this cell started. "
	}
	if result.State == StateLost {
		if recovery.Reason != "" {
			hint += "Nothing could be restored: " + recovery.Reason + ". "
		}
		return hint + "All variables and imports are lost, and files remain: run the set-up code again."
	}
	hint += fmt.Sprintf("Variables were restored to how they were after cell %d; ", recovery.AfterCell)
	if last := result.Cell - 1; last == recovery.AfterCell+1 {
		hint += fmt.Sprintf("what cell %d did to them is lost; ", last)
	} else if last > recovery.AfterCell {
		hint += fmt.Sprintf("what cells %d to %d did to them is lost; ", recovery.AfterCell+1, last)
	}
	hint += "files are not rolled back, and child processes do not survive, nor does any thread that is named here."
	if len(recovery.Missing) > 0 {
		hint += " Make these again: " + strings.Join(recovery.Missing, "; ") + "."
	}
	return hint
}

func (c *resultFacts) omissionHint(result *Result) string {
	if c.room.refused.Load() {
		return "Displays or file contents are left out, because other large results were filling the server's memory: ask for them again, or for smaller ones."
	}
	var hints []string
	if c.room.cutText.Load() {
		hints = append(hints, "The output is cut short, because other large results were filling the server's memory: print less, or write it to a file.")
	}
	if result.DroppedDisplays > 0 {
		hints = append(hints, fmt.Sprintf("%d displays were dropped, being over the limit of %s or %d displays: show fewer or smaller ones.",
			result.DroppedDisplays, bytesize.Format(int64(c.spec.Limits.Displays)), maxDisplays))
	}
	if len(c.unread) > 0 {
		hints = append(hints, fmt.Sprintf("The contents of %d files, such as %.200q, are left out, being unreadable or over the limit of %s for one result.",
			len(c.unread), c.unread[0], bytesize.Format(int64(c.spec.Limits.FileContents))))
	}
	return strings.Join(hints, " ")
}
