package cellartest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cellar/cellar"
)

func (s *suite) testFiles(t *testing.T) {
	files := features{cellar.FeatureFiles}
	s.inSandbox(t, "files/awkward names and contents go in and out", files, roundTrip)
	s.inSandbox(t, "files/listing, removing, making and moving", files, func(t *testing.T, sandbox *cellar.Sandbox) {
		listAndRemove(t, sandbox)
		makeAndMove(t, sandbox)
	})
	s.inSandbox(t, "files/a failed write leaves the old file", files, failWrite)
	s.inSandbox(t, "files/a large file is streamed both ways", files, streamLargeFile)
	s.inSandbox(t, "files/links are not followed, and pipes not opened", files, refuseLinks)
	s.inSandbox(t, "files/the temporary and home folders can be reached", features{cellar.FeatureFiles, cellar.FeatureIsolation, cellar.FeatureShell}, func(t *testing.T, sandbox *cellar.Sandbox) {
		for _, name := range []string{"/tmp/a/note", "/home/user/note", "/workspace/note"} {
			write(t, sandbox, name, name)
			wantValue(t, sandbox, fmt.Sprintf("open(%q).read()", name), "'"+name+"'")
			wantFile(t, sandbox, name, name)
		}
		moveBetweenRoots(t, sandbox)
	})
	s.test(t, "files/an upload past the disk limit fails and leaves room", features{cellar.FeatureState, cellar.FeatureFiles, cellar.FeatureDiskLimit}, func(t *testing.T) {
		sandbox := s.open(t, cellar.Spec{Limits: cellar.Limits{Disk: 8 << 20}})
		wantError(t, "24 MiB", sandbox.WriteFile(t.Context(), "large", noise(24<<20)), cellar.ErrDiskFull)
		must(t, sandbox.WriteFile(t.Context(), "small", noise(5<<20)))
		// A move that needs a copy has no room, and must lose nothing.
		if err := sandbox.MoveFile(t.Context(), "small", "/tmp/small"); err != nil {
			wantError(t, "the move", err, cellar.ErrDiskFull)
			wantListing(t, sandbox, ".", 0, "small 5242880")
		}
		must(t, sandbox.WriteFile(t.Context(), "smaller", noise(2<<20)))
	})
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func roundTrip(t *testing.T, sandbox *cellar.Sandbox) {
	for name, content := range map[string]string{
		"empty": "", "deep/er/still.bin": "\x00\xff\r\n\x1a", "résumé 履歴書 🙂.txt": "wide", "-rf": "dash", ".hidden": "dot",
		"a b;$(c)'\"&?#%41*.txt": "quoted", "two\nlines": "newline", "dots..txt": "dots", strings.Repeat("n", 250): "long",
	} {
		write(t, sandbox, name, "an older and longer content")
		write(t, sandbox, name, content)
		wantFile(t, sandbox, name, content)
		wantValue(t, sandbox, fmt.Sprintf("with open(%q, 'r+b') as f: assert f.read().hex() == '%x'", name, content), "")
	}
}

func wantListing(t *testing.T, sandbox *cellar.Sandbox, folder string, depth int, want ...string) {
	t.Helper()
	entries, err := sandbox.ListFiles(t.Context(), folder, depth)
	must(t, err)
	var got []string
	for _, entry := range entries {
		if entry.Type == cellar.TypeFile {
			got = append(got, fmt.Sprint(entry.Path, " ", entry.Size))
		} else {
			got = append(got, fmt.Sprint(entry.Path, " ", entry.Type))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("%q to depth %d lists %q, want %q", folder, depth, got, want)
	}
}

func listAndRemove(t *testing.T, sandbox *cellar.Sandbox) {
	ctx := t.Context()
	wantListing(t, sandbox, ".", 0)
	for _, name := range []string{"b/c/d", "b/a", "b.txt"} {
		write(t, sandbox, name, name)
	}
	wantListing(t, sandbox, "", 1, "b directory", "b.txt 5")
	wantListing(t, sandbox, ".", 0, "b directory", "b.txt 5", "b/a 3", "b/c directory", "b/c/d 5")
	wantListing(t, sandbox, "b/", 1, "b/a 3", "b/c directory")
	wantListing(t, sandbox, "b/a", 1, "b/a 3")
	if _, err := read(ctx, sandbox, "b"); err == nil {
		t.Error("a folder was read as a file")
	}
	if sandbox.WriteFile(ctx, "b", strings.NewReader("")) == nil {
		t.Error("a file replaced a folder")
	}
	must(t, sandbox.RemoveFile(ctx, "b"))
	wantListing(t, sandbox, ".", 0, "b.txt 5")

	_, err := read(ctx, sandbox, "b/a")
	wantError(t, "reading a removed file", err, fs.ErrNotExist)
	_, err = sandbox.ListFiles(ctx, "b", 1)
	wantError(t, "listing a removed folder", err, fs.ErrNotExist)
	wantError(t, "removing it again", sandbox.RemoveFile(ctx, "b"), fs.ErrNotExist)
}

func makeAndMove(t *testing.T, sandbox *cellar.Sandbox) {
	ctx := t.Context()
	must(t, sandbox.MakeDir(ctx, "new/inner"))
	for _, taken := range []string{"new", "b.txt", "."} {
		wantError(t, "making "+taken, sandbox.MakeDir(ctx, taken), fs.ErrExist)
	}
	if info, err := sandbox.StatFile(ctx, "/workspace/new"); err != nil || info.Path != "new" || info.Type != cellar.TypeDirectory || info.Modified.IsZero() {
		t.Errorf("the folder is described as %+v (error: %v)", info, err)
	}
	write(t, sandbox, "new/old", "replaced")
	wantError(t, "moving a file onto a folder", sandbox.MoveFile(ctx, "b.txt", "new"), fs.ErrExist)
	must(t, sandbox.MoveFile(ctx, "b.txt", "new/old"))
	must(t, sandbox.MoveFile(ctx, "new", "far/away"))
	wantError(t, "moving it again", sandbox.MoveFile(ctx, "new", "left/nothing"), fs.ErrNotExist)
	wantListing(t, sandbox, ".", 0, "far directory", "far/away directory", "far/away/inner directory", "far/away/old 5")
	_, err := sandbox.StatFile(ctx, "b.txt")
	wantError(t, "describing a moved file", err, fs.ErrNotExist)
}

func moveBetweenRoots(t *testing.T, sandbox *cellar.Sandbox) {
	wantValue(t, sandbox, "import os\nos.symlink('/etc', '/tmp/a/link')\nos.chmod('/tmp/a/note', 0o750)", "")
	must(t, sandbox.WriteFile(t.Context(), "/tmp/a/sub/large", noise(3<<20)))
	must(t, sandbox.MoveFile(t.Context(), "/tmp/a", "/home/user/b"))
	must(t, sandbox.MoveFile(t.Context(), "/home/user/b", "c"))
	wantListing(t, sandbox, "c", 0, "c/link symlink", "c/note 11", "c/sub directory", "c/sub/large 3145728")
	result := run(t, sandbox, "os.path.exists('/tmp/a'), os.path.exists('/home/user/b'), oct(os.stat('c/note').st_mode)")
	if wantText(t, result, "(False, False, '0o100750')"); len(result.Files) > 0 {
		t.Errorf("the moved files count as the cell's: %v", result.Files)
	}
}

func failWrite(t *testing.T, sandbox *cellar.Sandbox) {
	write(t, sandbox, "report", "whole")
	broken := errors.New("the source broke")
	wantError(t, "the write", sandbox.WriteFile(t.Context(), "report", io.MultiReader(noise(1<<20), iotest.ErrReader(broken))), broken)
	wantFile(t, sandbox, "report", "whole")
	eventually(t, "the unfinished file to go", func() bool {
		entries, err := sandbox.ListFiles(t.Context(), ".", 0)
		return err == nil && len(entries) == 1
	})
}

func streamLargeFile(t *testing.T, sandbox *cellar.Sandbox) {
	sent, received := sha256.New(), sha256.New()
	must(t, sandbox.WriteFile(t.Context(), "large", io.TeeReader(noise(48<<20+1), sent)))
	stalled, err := sandbox.ReadFile(t.Context(), "large")
	must(t, err)
	_, err = io.CopyN(io.Discard, stalled, 1)
	must(t, err)
	// A download that nobody reads holds up neither a cell nor another download.
	wantValue(t, sandbox, "import hashlib\nhashlib.sha256(open('large', 'rb').read()).hexdigest()", fmt.Sprintf("'%x'", sent.Sum(nil)))
	reader, err := sandbox.ReadFile(t.Context(), "large")
	must(t, err)
	_, err = io.Copy(received, reader)
	must(t, errors.Join(err, reader.Close(), stalled.Close()))
	if !slices.Equal(sent.Sum(nil), received.Sum(nil)) {
		t.Error("the file came back changed")
	}
	wantValue(t, sandbox, "'still here'", "'still here'")
}

func refuseLinks(t *testing.T, sandbox *cellar.Sandbox) {
	ctx := t.Context()
	write(t, sandbox, "real/target", "original")
	wantValue(t, sandbox, "import os\nos.symlink('real/target', 'to_file')\nos.symlink(os.path.abspath('real'), 'to_folder')\nos.mkfifo('pipe')\n"+
		"open('to_file').read(), open('to_folder/target').read()", "('original', 'original')")
	wantListing(t, sandbox, ".", 0, "pipe other", "real directory", "real/target 8", "to_file symlink", "to_folder symlink")
	for _, name := range []string{"to_file", "to_folder/target", "pipe"} {
		if content, err := read(ctx, sandbox, name); err == nil {
			t.Errorf("%s was read, as %q", name, content)
		}
	}
	if sandbox.WriteFile(ctx, "to_folder/target", strings.NewReader("changed")) == nil {
		t.Error("a write went through a link to a folder")
	}
	if sandbox.RemoveFile(ctx, "to_folder/target") == nil {
		t.Error("a removal went through a link to a folder")
	}
	_, err := sandbox.StatFile(ctx, "to_folder/target")
	for what, err := range map[string]error{
		"StatFile": err, "MakeDir": sandbox.MakeDir(ctx, "to_folder/made"),
		"MoveFile's source": sandbox.MoveFile(ctx, "to_folder/target", "out"), "MoveFile's destination": sandbox.MoveFile(ctx, "pipe", "to_folder/in"),
	} {
		wantError(t, what+" through a link", err, cellar.ErrInvalid)
	}
	if info, err := sandbox.StatFile(ctx, "to_file"); err != nil || info.Type != cellar.TypeSymlink || info.Target != "real/target" {
		t.Errorf("the link is described as %+v (error: %v)", info, err)
	}
	_ = sandbox.WriteFile(ctx, "to_file", strings.NewReader("changed")) // it may replace the link, or refuse
	must(t, sandbox.RemoveFile(ctx, "to_folder"))
	wantFile(t, sandbox, "real/target", "original")
}
