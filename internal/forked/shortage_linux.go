package forked

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
)

// checkDescriptors keeps sandboxes from taking this process's last descriptors,
// without which a server could not even accept the request to close one. Linux
// hands out the lowest free number, so the newest tells how many are in use.
func checkDescriptors(newest *os.File) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if reserve := min(limit.Cur/4, 1024); uint64(newest.Fd()) >= limit.Cur-reserve {
		return fmt.Errorf("%w: this process is near its limit of %d open files, and a sandbox takes two: close one, or raise the hard limit (`ulimit -n`, or LimitNOFILE in systemd)",
			cellar.ErrFull, limit.Cur)
	}
	return nil
}

// shortages maps the end of a guest's error message to what has run out.
var shortages = map[string]string{
	"unshare: No space left on device": "namespaces: close a sandbox, or raise the sysctls user.max_*_namespaces",
	"Resource temporarily unavailable": "processes: close a sandbox, or raise `ulimit -u`, systemd's TasksMax or the sysctl kernel.pid_max",
	"Cannot allocate memory":           "memory: close a sandbox",
	"Too many open files in system":    "open files: close a sandbox, or raise the sysctl fs.file-max",
}

// ExplainShortage returns nil unless the reason why a sandbox could not be made is that the machine is full.
func ExplainShortage(reason string) error {
	for ending, shortage := range shortages {
		if strings.HasSuffix(reason, ending) {
			return fmt.Errorf("%w: the machine has run out of %s", cellar.ErrFull, shortage)
		}
	}
	return nil
}
