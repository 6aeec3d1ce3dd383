package cellar

import (
	"context"
	"errors"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/text/mimetype"
)

const (
	workspacePath   = "/workspace"
	dataPath        = "/mnt/data" // the workspace too, unless a mount is there
	maxPathSize     = 4096
	maxListDepth    = 64
	maxResultFiles  = 1000
	transferTimeout = time.Hour // for one file, in or out
)

// WriteFile streams content into a file, making its folders. If it fails, an
// older file of that name is left whole.
//
// For all file methods, a path is relative to the workspace, or absolute below
// /workspace, /tmp or /home/user. /mnt/data stands for /workspace. Links are never followed.
func (s *Sandbox) WriteFile(ctx context.Context, name string, content io.Reader) error {
	slashed := strings.HasSuffix(name, "/")
	return s.usePath(ctx, name, transferTimeout, func(ctx context.Context, instance Instance, name string) error {
		if slashed || isRoot(name) {
			return errorf(ErrInvalid, "the path names a folder: give a file's name")
		}
		return instance.WriteFile(ctx, name, s.admitUpload(ctx, name, content))
	})
}

// ReadFile opens a regular file for streaming. The context covers the reading
// too. The caller closes the reader, and bounds what it keeps: a sparse file
// can be far larger than [Limits.Disk].
func (s *Sandbox) ReadFile(ctx context.Context, name string) (io.ReadCloser, error) {
	return fileReader{sandbox: s}.ReadFile(ctx, name)
}

// ListFiles describes what is in a folder, down to depth levels (1 is the
// folder's own entries; 0 is all), sorted by path. For a file it describes
// that file. More than 100,000 entries are an error.
func (s *Sandbox) ListFiles(ctx context.Context, folder string, depth int) (entries []FileInfo, err error) {
	return fileReader{sandbox: s}.ListFiles(ctx, folder, depth)
}

// StatFile describes a file, a folder or a link itself.
func (s *Sandbox) StatFile(ctx context.Context, name string) (info FileInfo, err error) {
	return fileReader{sandbox: s}.StatFile(ctx, name)
}

// Peek reads the sandbox's files without counting as use, as an operator's console should.
// While the sandbox is paused, its methods return ErrPaused.
func (s *Sandbox) Peek() FileReader { return fileReader{sandbox: s, peek: true} }

// MakeDir makes a folder, and any that are missing above it. If something has
// that path already, it returns [io/fs.ErrExist].
func (s *Sandbox) MakeDir(ctx context.Context, name string) error {
	return s.usePath(ctx, name, controlTimeout, func(ctx context.Context, instance Instance, name string) error {
		return instance.MakeDir(ctx, name)
	})
}

// MoveFile gives a file, a link or a folder a new path, making the folders above
// that. A file or link replaces a file or link, and a folder an empty folder;
// for anything else in the way it returns [io/fs.ErrExist]. A move between
// /workspace, /tmp, /home/user and mounts may need room for a copy. If the
// copy fails, both paths are left as they were.
func (s *Sandbox) MoveFile(ctx context.Context, from, to string) error {
	to, err := s.cleanPath(to)
	if err != nil {
		return err
	}
	return s.usePath(ctx, from, transferTimeout, func(ctx context.Context, instance Instance, from string) error {
		switch {
		case isRoot(from) || isRoot(to):
			return errorf(ErrInvalid, "/workspace, /tmp and /home/user cannot be moved or replaced: name something in them")
		case from == to:
			_, err := instance.StatFile(ctx, from)
			return err
		case isBelow(to, from) || isBelow(from, to):
			return errorf(ErrInvalid, "cannot move %.80q to %.80q, as one holds the other: choose another path", from, to)
		}
		if err := instance.MoveFile(ctx, from, to); !errors.Is(err, ErrDiskFull) || s.isLasting(from) == s.isLasting(to) {
			return err
		} else if s.isLasting(to) {
			return errHostDisk
		}
		return errorf(ErrDiskFull, "the sandbox has no room for a copy at %.80q: remove files there", to)
	})
}

// RemoveFile removes a file, a link, or a folder with all that is in it.
func (s *Sandbox) RemoveFile(ctx context.Context, name string) error {
	return s.usePath(ctx, name, controlTimeout, func(ctx context.Context, instance Instance, name string) error {
		if isRoot(name) {
			return errorf(ErrInvalid, "that folder cannot be removed: name something in it, or reset the sandbox")
		}
		return instance.RemoveFile(ctx, name)
	})
}

func (s *Sandbox) usePath(ctx context.Context, name string, limit time.Duration, call func(context.Context, Instance, string) error) error {
	name, err := s.cleanPath(name)
	if err != nil {
		return err
	}
	return s.use(ctx, limit, func(ctx context.Context, instance Instance) error {
		return s.blameDisk(name, call(ctx, instance, name))
	})
}

func (s *Sandbox) cleanPath(name string) (string, error) {
	if err := s.manager.capabilities.require(FeatureFiles); err != nil {
		return "", err
	}
	takesPlace := func(m Mount) bool { return isBelow(m.Guest, dataPath) || isBelow(dataPath, m.Guest) }
	if clean := path.Clean(name); isBelow(clean, dataPath) && !slices.ContainsFunc(s.request.Spec.Mounts, takesPlace) {
		name = workspacePath + clean[len(dataPath):]
	}
	return cleanPath(name)
}

// cleanPath returns name in the form that an [Instance] takes.
func cleanPath(name string) (string, error) {
	if err := validatePath(name); err != nil {
		return "", err
	}
	clean := path.Clean(name)
	switch {
	case isBelow(clean, workspacePath):
		return path.Clean("." + clean[len(workspacePath):]), nil
	case isBelow(clean, "/tmp"), isBelow(clean, "/home/user"), !path.IsAbs(clean) && !isBelow(clean, ".."):
		return clean, nil
	}
	return "", errorf(ErrInvalid, "path %.80q is outside the workspace: give a relative path, or one below /workspace, /tmp or /home/user", name)
}

func validatePath(name string) error {
	if len(name) > maxPathSize || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return errorf(ErrInvalid, "path %.80q is malformed: give at most %d bytes of UTF-8, with no NUL", name, maxPathSize)
	}
	return nil
}

func isBelow(name, folder string) bool {
	rest, ok := strings.CutPrefix(name, folder)
	return ok && (rest == "" || rest[0] == '/')
}

func isRoot(name string) bool { return name == "." || name == "/tmp" || name == "/home/user" }

// isWorkspaceFile reports whether name is clean and, by this host's rules too, stays below a folder.
func isWorkspaceFile(name string) bool {
	clean, err := cleanPath(name)
	return err == nil && clean == name && name != "." && filepath.IsLocal(name)
}

// completeFiles vets and types a result's files, and fetches their contents if
// wanted. It returns the paths whose contents were wanted but left out.
func (s *Sandbox) completeFiles(ctx context.Context, instance Instance, result *Result, contents bool, reserve func(int64) bool) (unread []string) {
	if len(result.Files) == 0 {
		return nil
	}
	// What an interrupted cell wrote is wanted too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlTimeout)
	defer cancel()
	room := int64(s.request.Spec.Limits.FileContents)
	vetted := result.Files[:0]
	for _, file := range result.Files {
		// Callers join these paths to folders of their own, and a guest can forge them.
		if !isWorkspaceFile(file.Path) || file.Size < 0 || len(vetted) == maxResultFiles {
			result.DroppedFiles++
			continue
		}
		file.MIMEType = mimetype.ByName(file.Path)
		if contents && file.Content == nil && file.Size <= room {
			file.Content = readAtMost(ctx, instance, file, room, reserve)
		}
		if !contents || int64(len(file.Content)) > room {
			file.Content = nil
		}
		if file.Content != nil {
			file.Size = int64(len(file.Content))
			room -= file.Size
		} else if contents {
			unread = append(unread, file.Path)
		}
		vetted = append(vetted, file)
	}
	result.Files = vetted
	return unread
}

// readAtMost returns a file's content, or nil if it is unreadable, over limit or more than the call may hold.
func readAtMost(ctx context.Context, instance Instance, file File, limit int64, reserve func(int64) bool) []byte {
	if !reserve(file.Size) {
		return nil
	}
	reader, err := instance.ReadFile(ctx, file.Path)
	if err != nil {
		return nil
	}
	defer func() { _ = reader.Close() }()
	content, err := io.ReadAll(io.LimitReader(reader, limit+1))
	if size := int64(len(content)); err != nil || size > limit || !reserve(max(0, size-file.Size)) { // it may have grown
		return nil
	}
	return content
}
