package pyenv

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/disk/cachedir"
)

const (
	buildTimeout = 30 * time.Minute
	buildFormat  = "1" // changes when a build's contents do
	buildsFolder = "environments"
	stageInfix   = ".stage-"
)

// build returns a prefix that holds what the interpreter lacks to meet the requirements.
// A build appears under its final name by one rename, so one that exists is whole.
func build(ctx context.Context, python interpreter, requirements []string, progress io.Writer) (string, error) {
	prefix, present, err := placeOf(python, requirements)
	if err != nil || exists(prefix) {
		return prefix, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, buildTimeout,
		fmt.Errorf("installing packages took over %v; install them in a venv and name it with Environment.Python", buildTimeout))
	defer cancel()
	return prefix, withStage(ctx, prefix, python, progress, func(s stage) error {
		if exists(prefix) { // built while this waited
			return nil
		}
		if err := s.fill(ctx, requirements, present, progress); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return os.Rename(s.prefix(), prefix)
	})
}

// placeOf returns where the cache keeps a build, and the packages that the interpreter has already.
func placeOf(python interpreter, requirements []string) (string, []distribution, error) {
	root, err := cachedir.Path(buildsFolder)
	if err != nil {
		return "", nil, err
	}
	present := distributions(python.siteDirs())
	key := append([]string{buildFormat, python.Executable, python.Version, python.Platform}, requirements...)
	for _, d := range present {
		key = append(key, d.name, d.version)
	}
	return filepath.Join(root, digest(key...)), present, nil
}

// withStage does work in a new stage beside prefix, while it holds the lock of prefix.
func withStage(ctx context.Context, prefix string, python interpreter, progress io.Writer, work func(stage) error) error {
	removeAbandonedStages(filepath.Dir(prefix))
	lock, err := waitForLock(ctx, prefix, progress)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	// The name is new each time, as the installer of a killed build may still be writing to its own.
	dir, err := os.MkdirTemp(filepath.Dir(prefix), filepath.Base(prefix)+stageInfix)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	s := newStage(dir, python)
	if err := s.prepare(); err != nil {
		return err
	}
	return work(s)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// lockBuild returns the lock of a build, or nil if someone else holds it.
func lockBuild(prefix string) (*os.File, error) {
	file, err := os.OpenFile(prefix+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if locked, err := tryLock(file); !locked {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func waitForLock(ctx context.Context, prefix string, progress io.Writer) (*os.File, error) {
	for attempt := 0; ; attempt++ {
		if lock, err := lockBuild(prefix); lock != nil || err != nil {
			return lock, err
		}
		if attempt == 0 {
			_, _ = fmt.Fprintln(progress, "Waiting for another build of the same packages")
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// removeAbandonedStages clears what killed builds left: stages whose lock nobody holds.
func removeAbandonedStages(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		name, _, isStage := strings.Cut(entry.Name(), stageInfix)
		if !isStage {
			continue
		}
		if lock, _ := lockBuild(filepath.Join(root, name)); lock != nil {
			_ = os.RemoveAll(filepath.Join(root, entry.Name()))
			_ = lock.Close()
		}
	}
}
