package cellar

import (
	"cmp"
	"math"
	"time"

	"github.com/cellar/cellar/internal/text/bytesize"
)

// Limits bounds a sandbox. A zero field takes its default, and a time is at
// least a millisecond. Setting a limit that the back end cannot enforce is an
// error; a default that it cannot enforce is listed in [Info.Unenforced].
type Limits struct {
	// Timeout bounds one cell: 60 s. The cell is interrupted, and killed if it
	// has not ended two seconds later.
	Timeout time.Duration
	// ShellTimeout bounds one shell command: 120 s.
	ShellTimeout time.Duration
	// TTL is how long the sandbox may stay unused: 30 min.
	TTL time.Duration
	// MaxLife ends the sandbox however busy it is: no default.
	MaxLife time.Duration

	// Memory is in bytes, for all of the sandbox's processes: 2 GiB. It is checked many
	// times a second, so a short excess can pass, unless [Spec.StrictMemory] is set.
	Memory int64
	// Disk is in bytes, for all that the sandbox writes: 1 GiB.
	Disk int64
	// Processes counts threads too: 256.
	Processes int
	// CPUs may be a fraction: 2.
	CPUs float64

	// Code is the size of one cell in bytes: 4 MiB.
	Code int
	// Output is the size of each of a result's stdout, stderr and text: 1 MiB.
	// Beyond it, the head and the tail are kept.
	Output int
	// Displays is the size of all of a result's displays: 32 MiB.
	Displays int
	// FileContents is the size of all the file contents in a result: 32 MiB.
	FileContents int
}

// DefaultLimits returns the value that each zero field of [Limits] stands for.
func DefaultLimits() Limits {
	return Limits{
		Timeout:      60 * time.Second,
		ShellTimeout: 120 * time.Second,
		TTL:          30 * time.Minute,
		Memory:       2 << 30,
		Disk:         1 << 30,
		Processes:    256,
		CPUs:         2,
		Code:         4 << 20,
		Output:       1 << 20,
		Displays:     32 << 20,
		FileContents: 32 << 20,
	}
}

// or fills l's zero fields from base.
func (l Limits) or(base Limits) Limits {
	return Limits{
		Timeout:      cmp.Or(l.Timeout, base.Timeout),
		ShellTimeout: cmp.Or(l.ShellTimeout, base.ShellTimeout),
		TTL:          cmp.Or(l.TTL, base.TTL),
		MaxLife:      cmp.Or(l.MaxLife, base.MaxLife),
		Memory:       cmp.Or(l.Memory, base.Memory),
		Disk:         cmp.Or(l.Disk, base.Disk),
		Processes:    cmp.Or(l.Processes, base.Processes),
		CPUs:         cmp.Or(l.CPUs, base.CPUs),
		Code:         cmp.Or(l.Code, base.Code),
		Output:       cmp.Or(l.Output, base.Output),
		Displays:     cmp.Or(l.Displays, base.Displays),
		FileContents: cmp.Or(l.FileContents, base.FileContents),
	}
}

// checkTime also catches a count of seconds, which Go takes as nanoseconds.
func checkTime(name string, limit time.Duration) error {
	if limit != 0 && limit < time.Millisecond {
		return errorf(ErrInvalid, "the %s of %v is negative or too short: give a millisecond or more", name, limit)
	}
	return nil
}

func (l Limits) validate() error {
	if err := cmp.Or(checkTime("timeout", l.Timeout), checkTime("shell timeout", l.ShellTimeout),
		checkTime("TTL", l.TTL), checkTime("maximum life", l.MaxLife)); err != nil {
		return err
	}
	for _, size := range []struct {
		name               string
		value, least, most int64
	}{
		{"memory", l.Memory, 32 << 20, 1 << 50},
		{"disk", l.Disk, 1 << 20, 1 << 50},
		{"code", int64(l.Code), 1, 32 << 20},
		{"output", int64(l.Output), 128, 32 << 20},
		{"displays", int64(l.Displays), 1, 128 << 20},
		{"file contents", int64(l.FileContents), 1, 1 << 30},
	} {
		if size.value != 0 && (size.value < size.least || size.value > size.most) {
			return errorf(ErrInvalid, "the %s limit of %s is out of range: give %s to %s", size.name,
				bytesize.Format(size.value), bytesize.Format(size.least), bytesize.Format(size.most))
		}
	}
	if l.Processes != 0 && (l.Processes < 8 || l.Processes > 1<<20) {
		return errorf(ErrInvalid, "the limit of %d processes is out of range: give 8 to %d", l.Processes, 1<<20)
	}
	if math.IsNaN(l.CPUs) || l.CPUs != 0 && (l.CPUs < 0.01 || l.CPUs > 4096) {
		return errorf(ErrInvalid, "the limit of %v CPUs is out of range: give 0.01 to 4096", l.CPUs)
	}
	return nil
}
