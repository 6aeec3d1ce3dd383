//go:build unix

package boot

import (
	"fmt"
	"syscall"
)

// leastOpenFiles has room above the descriptors that a kernel keeps for itself, which begin at 200.
const leastOpenFiles = 256

// CheckOpenFiles refuses a limit that is too low for a guest that inherits it.
func CheckOpenFiles() error {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil && limit.Max < leastOpenFiles {
		return fmt.Errorf("this process may open only %d files, and sandboxes need %d: raise the hard limit (`ulimit -n`, or LimitNOFILE in systemd), to 4096 for a server",
			limit.Max, leastOpenFiles)
	}
	return nil
}
