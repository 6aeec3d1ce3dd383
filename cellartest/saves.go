package cellartest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

// save is what one Save gave, in a folder as the manager's store would keep it.
type save struct {
	cellar.Saved
	folder string
	// latest is what Keep can take from.
	latest *save
	added  int
	// before is called ahead of each Add, and can refuse it.
	before func() error
}

func (s *save) Add(content io.Reader) (string, error) {
	if s.before != nil {
		if err := s.before(); err != nil {
			return "", err
		}
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return "", err
	}
	s.added += len(data)
	name := fmt.Sprintf("%x", sha256.Sum256(data))
	if _, err := os.Stat(filepath.Join(s.folder, name)); err == nil {
		return name, nil
	}
	return name, os.WriteFile(filepath.Join(s.folder, name), data, 0o400)
}

func (s *save) Keep(name string) error {
	if s.latest == nil {
		return fmt.Errorf("there is no earlier save to keep %s from", name)
	}
	if err := os.Link(filepath.Join(s.latest.folder, name), filepath.Join(s.folder, name)); !os.IsExist(err) {
		return err
	}
	return nil
}

func (s *save) Open(name string) (*os.File, error) { return os.Open(filepath.Join(s.folder, name)) }

// bare drives a back end's instance with no manager between.
type bare struct {
	cellar.Instance
	t      *testing.T
	latest *save
}

func (s *suite) create(t *testing.T) *bare {
	t.Helper()
	request := cellar.Request{ID: strings.ToLower(rand.Text()[:20]), Spec: cellar.Spec{Limits: cellar.DefaultLimits()}}
	instance, err := s.backend.Create(t.Context(), request)
	must(t, err)
	t.Cleanup(func() { must(t, instance.Close(context.Background())) })
	return &bare{Instance: instance, t: t}
}

// restore returns a new instance that is what was saved, and the names of what it lacks.
func (s *suite) restore(t *testing.T, saved *save) (*bare, string) {
	t.Helper()
	b := s.create(t)
	missing, err := b.Restore(t.Context(), saved.Saved, saved)
	must(t, err)
	b.latest = saved
	return b, strings.Join(missing, "; ")
}

func (b *bare) trySave(ctx context.Context, before func() error) (saved *save, err error) {
	saved = &save{folder: b.t.TempDir(), latest: b.latest, before: before}
	if saved.Saved, err = b.Save(ctx, saved); err == nil {
		b.latest = saved
	}
	return saved, err
}

func (b *bare) save() *save {
	b.t.Helper()
	saved, err := b.trySave(b.t.Context(), nil)
	must(b.t, err)
	return saved
}

// execute returns the result, with what was printed as its Stdout.
func (b *bare) execute(execution cellar.Execution) *cellar.Result {
	b.t.Helper()
	var printed strings.Builder
	execution.Output = func(output cellar.Output) {
		if output.Kind == cellar.OutputStdout || output.Kind == cellar.OutputStderr {
			printed.WriteString(output.Text)
		}
	}
	result, err := b.Execute(b.t.Context(), execution)
	must(b.t, err)
	result.Stdout += printed.String()
	return result
}

// printed runs a cell that must end well.
func (b *bare) printed(kernel, code string) string {
	b.t.Helper()
	result := b.execute(cellar.Execution{Kernel: kernel, Code: code})
	wantStatus(b.t, result, cellar.StatusOK)
	return strings.TrimSpace(result.Stdout)
}

func (b *bare) run(code string) string {
	b.t.Helper()
	return b.printed("default", code)
}

func (b *bare) want(expression, text string) {
	b.t.Helper()
	if got := b.run("print(" + expression + ")"); got != text {
		b.t.Errorf("%s gives %q, want %q", expression, got, text)
	}
}
