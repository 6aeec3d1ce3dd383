package landlock

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/forked"
)

// Landlock only ever takes rights away, so a template must be able to reach all that its sandboxes
// will. Each set of mounts therefore has its own template, and lasting workspaces share one.

// reachOf describes the host folders that a request needs. A folder that has been replaced counts as another.
func reachOf(request cellar.Request) string {
	mounts := slices.Clone(request.Spec.Mounts)
	if request.Workspace != "" {
		mounts = append(mounts, cellar.Mount{Host: filepath.Dir(request.Workspace), Guest: forked.WorkspacePath})
	}
	var lines []string
	for _, m := range mounts {
		var info unix.Stat_t
		_ = unix.Stat(m.Host, &info) // its template says if it is missing
		lines = append(lines, fmt.Sprintf("%q %q %t %d %d\n", m.Host, m.Guest, m.ReadOnly, info.Dev, info.Ino))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func parseReach(reach string) (mounts []cellar.Mount) {
	for line := range strings.Lines(reach) {
		var m cellar.Mount
		_, _ = fmt.Sscanf(line, "%q %q %t", &m.Host, &m.Guest, &m.ReadOnly) // reachOf wrote it
		mounts = append(mounts, m)
	}
	return mounts
}

// checkApart refuses to show a folder that holds the files of all sandboxes, or the state of the host's processes.
func (c *confiner) checkApart(reach []cellar.Mount) error {
	for _, m := range reach {
		if _, err := os.Stat(m.Host); err != nil {
			return fmt.Errorf("%w: cannot mount %s: %w; check that this user can reach it", cellar.ErrInvalid, m.Host, err)
		}
		if real, _ := filepath.EvalSymlinks(m.Host); forked.Within(real, "/proc") {
			return fmt.Errorf("%w: cannot mount %s, which describes the host's processes: copy what the code needs from it", cellar.ErrInvalid, m.Host)
		}
	}
	for _, e := range c.root.Entries {
		reach = append(reach, cellar.Mount{Host: e.Host})
	}
	for _, m := range reach {
		if folder.Holds(m.Host, c.store) {
			return fmt.Errorf("%w: cannot show %s to a sandbox, since all sandboxes keep their files below it: name a narrower folder, or move them with CELLAR_CACHE_DIR",
				cellar.ErrInvalid, strconv.Quote(m.Host))
		}
	}
	return nil
}
