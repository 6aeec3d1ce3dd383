package forked_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

type partsFolder string

func (f partsFolder) Open(name string) (*os.File, error) {
	return os.Open(filepath.Join(string(f), name))
}

func TestAPartThatASandboxGetsCannotBeOpenedForWriting(t *testing.T) {
	b, _ := bare(t)
	parts := partsFolder(t.TempDir())
	if err := os.WriteFile(string(parts)+"/part", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	reopen := func(part *os.File, err error) error {
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = part.Close() }()
		return os.WriteFile(fmt.Sprint("/proc/self/fd/", part.Fd()), []byte("changed"), 0)
	}
	if err := reopen(currentTemplate(b).OpenPart(t.Context(), parts, "part")); !errors.Is(err, syscall.EROFS) {
		t.Errorf("through the clone: %v", err)
	}
	if err := reopen(parts.Open("part")); err != nil {
		t.Errorf("the control, with a plain descriptor: %v", err)
	}
}
