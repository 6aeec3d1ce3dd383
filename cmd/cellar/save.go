package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/terminal"
)

// saver puts results' files and images in the folder of --out, and says what
// it saved. Without a folder, it says what it could have saved.
type saver struct {
	root   *os.Root // nil without --out
	notes  io.Writer
	charts map[string]bool // by the names used so far, whether each is a chart's
}

// newSaver makes the folder, which may be "". The caller closes the saver.
func newSaver(folder string, notes io.Writer) (*saver, error) {
	s := &saver{notes: notes, charts: map[string]bool{}}
	if folder == "" {
		return s, nil
	}
	err := os.MkdirAll(folder, 0o777)
	if err == nil {
		s.root, err = os.OpenRoot(folder)
	}
	if err == nil {
		probe := ".cellar-" + rand.Text()
		if err = s.root.Mkdir(probe, 0o700); err == nil {
			err = s.root.Remove(probe)
		}
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("cannot save in %s: %w; give --out a folder that you can write", folder, innermost(err))
	}
	return s, nil
}

func (s *saver) close() {
	if s.root != nil {
		_ = s.root.Close()
	}
}

// fileSource holds the files that a result lists: a sandbox, or the result of a job.
type fileSource interface {
	Spec() cellar.Spec
	ReadFile(ctx context.Context, path string) (io.ReadCloser, error)
}

// save saves all that it can of a result, and returns what it could not.
func (s *saver) save(ctx context.Context, sandbox fileSource, result *cellar.Result) error {
	var failures []error
	// Sparse files and hard links cost the guest nothing, and the host their full size.
	room := sandbox.Spec().Limits.Disk
	for _, file := range result.Files {
		if s.root == nil {
			break
		}
		written, err := s.saveFile(ctx, sandbox, file, room)
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot save %s: %w", file.Path, err))
		}
		room -= written
	}
	if s.root != nil && result.DroppedFiles > 0 {
		failures = append(failures, fmt.Errorf("%d more files changed than one result lists, and were not saved: put them in an archive", result.DroppedFiles))
	}
	unsaved := 0
	for _, display := range result.Displays {
		if content, extension := imageOf(display); content != nil && s.root == nil {
			unsaved++
		} else if content != nil {
			if _, err := s.write(s.nextChart(extension), bytes.NewReader(content), int64(len(content))); err != nil {
				failures = append(failures, fmt.Errorf("cannot save a chart: %w", err))
			}
		}
	}
	if unsaved == 1 {
		s.note("a chart was made: add --out DIR to save it")
	} else if unsaved > 1 {
		s.note(fmt.Sprintf("%d charts were made: add --out DIR to save them", unsaved))
	}
	return errors.Join(failures...)
}

func (s *saver) saveFile(ctx context.Context, sandbox fileSource, file cellar.File, room int64) (int64, error) {
	name := terminal.Line(file.Path)
	if strings.Contains("/"+filepath.ToSlash(name), "/.") {
		// Programs on the host act on .git/config, .bashrc and their like.
		s.note("did not save " + name + ": hidden files stay in the sandbox")
		return 0, nil
	}
	if file.Size > room {
		return 0, overDiskLimit(room)
	}
	content, err := sandbox.ReadFile(ctx, file.Path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = content.Close() }()
	if s.charts[name] {
		moved := s.nextChart(path.Ext(name))
		if err := s.root.Rename(name, moved); err == nil {
			s.note("moved the chart " + name + " to " + moved)
		}
	}
	s.charts[name] = false
	return s.write(name, content, room)
}

func (s *saver) nextChart(extension string) string {
	for number := 1; ; number++ {
		name := fmt.Sprintf("chart-%d%s", number, extension)
		if _, used := s.charts[name]; !used {
			s.charts[name] = true
			return name
		}
	}
}

// write replaces a file by renaming a new one over it, so that it writes
// through no link and a failure leaves the old file whole.
func (s *saver) write(name string, content io.Reader, room int64) (int64, error) {
	if err := s.root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return 0, innermost(err)
	}
	temporary := path.Join(path.Dir(name), ".cellar-"+rand.Text())
	file, err := s.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return 0, innermost(err)
	}
	size, err := io.Copy(file, io.LimitReader(content, room+1))
	if size > room {
		err = overDiskLimit(room)
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = innermost(s.root.Rename(temporary, name))
	}
	if err != nil {
		_ = s.root.Remove(temporary)
		return min(size, room), err
	}
	s.note(fmt.Sprintf("saved %s (%s)", filepath.Join(s.root.Name(), name), bytesize.Format(size)))
	return size, nil
}

func overDiskLimit(room int64) error {
	return fmt.Errorf("it is larger than the %s left of the disk limit: raise --disk", bytesize.Format(room))
}

func (s *saver) note(text string) { _, _ = fmt.Fprintln(s.notes, terminal.Line(text)) }

// imageOf returns a display's image and its file extension, or nil.
func imageOf(display cellar.Display) (content []byte, extension string) {
	for _, kind := range []string{"png", "jpeg", "gif", "webp"} {
		if content := display.Bytes("image/" + kind); content != nil {
			return content, "." + kind
		}
	}
	if svg := display.Text("image/svg+xml"); svg != "" {
		return []byte(svg), ".svg"
	}
	return nil, ""
}

// innermost drops the system call and the temporary name from a file error.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
