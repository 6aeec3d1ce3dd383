package snapshots

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/clip"
)

// What users are told of saved state, wherever it is kept.

// A save names at most this many things that it lacks, each in this many bytes.
const maxMissing, maxMissingSize = 100, 300

// QuotaFix follows [ErrQuota].
const QuotaFix = "delete snapshots or close paused sandboxes; the operator can raise Config.StateQuota"

// News is what did not come back from saved state, until the results have said so.
type News struct {
	Missing []string `json:"missing,omitempty"`
	// Behind says that the sandbox was used after the save that it came back from.
	Behind bool `json:"behind,omitempty"`
	// Untold has the last saved cell of each kernel that has yet to hear. The name "" stands for commands.
	Untold map[string]int `json:"untold"`
}

// Teller is an instance that resumes by itself, and so has its own news.
type Teller interface {
	// TakeNews returns what the result that the kernel has just given must say, or nil. It does not block.
	TakeNews(kernel string) *News
}

// Clone takes nil too.
func (n *News) Clone() *News {
	if n == nil {
		return nil
	}
	return &News{slices.Clone(n.Missing), n.Behind, maps.Clone(n.Untold)}
}

// With adds to older news, which may be nil, what a resume lacks. It is given each kernel's last saved cell.
func (n *News) With(cells map[string]int, missing []string, behind bool) *News {
	if len(missing) == 0 && !behind {
		return n
	}
	next := &News{Behind: behind, Untold: map[string]int{"": 0, "default": 0}}
	if n != nil {
		missing, next.Behind = slices.Concat(n.Missing, missing), behind || n.Behind
	}
	for _, name := range missing {
		if !slices.Contains(next.Missing, name) {
			next.Missing = append(next.Missing, name)
		}
	}
	next.Missing = Bounded(next.Missing)
	maps.Copy(next.Untold, cells)
	return next
}

// Tell reports whether the kernel has yet to hear, and notes that it has now.
func (n *News) Tell(kernel string) bool {
	_, untold := n.Untold[kernel]
	if untold {
		delete(n.Untold, kernel)
		delete(n.Untold, "")
	}
	return untold
}

// Hint words the news for a kernel whose last saved cell is given.
func (n *News) Hint(cell int, lastingWorkspace bool) string {
	hint := "The sandbox was resumed from saved state."
	switch {
	case n.Behind && cell > 0:
		hint = fmt.Sprintf("The sandbox was stopped unexpectedly, and went back to how it was after cell %d: what was done to variables and files since is lost.", cell)
	case n.Behind:
		hint = "The sandbox was stopped unexpectedly, and went back to its last save: what was done in the seconds before it stopped is lost."
	}
	if n.Behind && lastingWorkspace {
		hint += " Only the workspace's files did not go back, and have all that was written to them."
	}
	if len(n.Missing) > 0 {
		hint += " These did not come back, so make them again: " + strings.Join(n.Missing, "; ") + "."
	}
	return hint
}

// Lost names what is lost when only a save is left: what that lacks, and the commands that were running.
func Lost(missing, commands []string) []string {
	missing = slices.Clone(missing)
	for _, line := range commands {
		missing = append(missing, fmt.Sprintf("the running command %.200q", line))
	}
	return missing
}

// Bounded cuts down a list of names that came from a guest.
func Bounded(names []string) (kept []string) {
	for _, name := range names[:min(len(names), maxMissing)] {
		name, _ = clip.Middle(name, maxMissingSize)
		kept = append(kept, name)
	}
	if len(names) > maxMissing {
		kept[maxMissing-1] = "and more"
	}
	return kept
}

// SizeLimit is the most that a sandbox with these limits can have to save.
func SizeLimit(memory, disk int64) int64 { return 2*(memory+disk) + 1<<30 }

// TooLarge words the refusal of a save that is over its SizeLimit.
func TooLarge(limit int64) string {
	return fmt.Sprintf("the sandbox gave over %s to save, which its limits cannot account for: remove files or variables", bytesize.Format(limit))
}

// NoSnapshot words the failure to find one.
func NoSnapshot(snapshot string) string {
	return fmt.Sprintf("there is no snapshot %.64q: it was deleted, has expired, or was never made", snapshot)
}

// InPart reports whether a restore missed something that the same state would still give under its own Python and packages.
// The guest's supervisor/restores.py words these.
func InPart(missing []string) bool {
	return slices.ContainsFunc(missing, inPart.MatchString)
}

var inPart = regexp.MustCompile(`^(whatever no variable holds|all the variables \(|the installed package |the files? (in )?/)`)

// OriginalName names the snapshot that keeps such a state, without hiding an earlier one of the same sandbox.
func OriginalName(sandbox string, taken func(name string) bool) string {
	name := "before-" + sandbox
	for number := 2; taken(name); number++ {
		name = fmt.Sprintf("before-%s-%d", sandbox, number)
	}
	return name
}
