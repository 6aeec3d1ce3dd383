package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// attachment is a --file: a host path, and the name that it has in the workspace.
type attachment struct{ path, name string }

// checkAttachments vets the paths of --file, before anything starts.
func checkAttachments(paths []string, limits cellar.Limits) ([]attachment, error) {
	var attachments []attachment
	disk, total := cmp.Or(limits.Disk, cellar.DefaultLimits().Disk), int64(0)
	byName := map[string]string{}
	for _, path := range paths {
		name := filepath.Base(path)
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() { // opening a pipe would use it up
			var file *os.File
			if file, err = os.Open(path); err == nil {
				err = file.Close()
			}
		}
		switch other, taken := byName[name]; {
		case err != nil:
			return nil, explainFileError("attach", path, err)
		case info.IsDir():
			return nil, fmt.Errorf("cannot attach %s: it is a folder; name its files, or use --mount %s:/data:ro", path, path)
		case !utf8.ValidString(name):
			return nil, fmt.Errorf("cannot attach %q: its name is not UTF-8; rename it", path)
		case taken:
			return nil, fmt.Errorf("cannot attach both %s and %s: each would be %s in the workspace; rename one", other, path, name)
		}
		if total += info.Size(); total > disk {
			return nil, fmt.Errorf("cannot attach %s: the files take %s, over the disk limit of %s; raise --disk, or use --mount",
				path, bytesize.Format(total), bytesize.Format(disk))
		}
		byName[name] = path
		attachments = append(attachments, attachment{path, name})
	}
	return attachments, nil
}

// attach streams the files into the sandbox's workspace.
func attach(ctx context.Context, sandbox *cellar.Sandbox, attachments []attachment) error {
	for _, attachment := range attachments {
		file, err := unlessStopped(ctx, func() (*os.File, error) { return os.Open(attachment.path) })
		if err != nil {
			return explainFileError("attach", attachment.path, err)
		}
		stop := context.AfterFunc(ctx, func() { _ = file.Close() }) // a pipe may never end
		err = sandbox.WriteFile(ctx, attachment.name, file)
		stop()
		_ = file.Close()
		if errors.Is(err, cellar.ErrDiskFull) {
			return fmt.Errorf("cannot attach %s: it does not fit in the sandbox; raise --disk, or use --mount", attachment.path)
		} else if err != nil {
			return fmt.Errorf("cannot attach %s: %w", attachment.path, stopCause(ctx, err))
		}
	}
	return nil
}

var errNoFile = errors.New("no such file")

// explainFileError says why a host file could not be used, and what to do.
func explainFileError(verb, path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	fix := "check the path"
	switch {
	case errors.Is(err, errInterrupted), errors.Is(err, errTerminated):
		return err
	case errors.Is(err, fs.ErrNotExist):
		err = errNoFile
	case errors.Is(err, fs.ErrPermission):
		fix = "check its owner and mode"
	}
	return fmt.Errorf("cannot %s %.200s: %w; %s", verb, path, err, fix)
}
