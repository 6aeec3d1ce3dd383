package cloudrun

import (
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/guest/boot"
)

const logSize = 16 << 10

// launcherLog keeps the end of the launcher's standard error. That is never a
// cell's output, which comes in frames, and serves only to explain a failure.
type launcherLog struct{ tail []byte }

func (l *launcherLog) Write(p []byte) (int, error) {
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-logSize):]
	return len(p), nil
}

// lastLine skips what the launcher says after the cause. The process must have been waited for.
func (l *launcherLog) lastLine() string {
	var kept boot.Log
	for line := range strings.Lines(string(l.tail)) {
		if !containsAny(line, "Failed to cleanup network namespace", "failed to unmount netns file", "cmd.Wait(exec) failed") {
			_, _ = kept.Write([]byte(line))
		}
	}
	return kept.LastLine()
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
