package cellar_test

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestPaths(t *testing.T) {
	r := newRig(t, cellar.Config{})
	sandbox := r.sandbox("key")
	for given, clean := range map[string]string{
		"a": "a", "./b//c": "b/c", "d/../e": "e", "/workspace/f": "f", "/tmp/g": "/tmp/g", "/home/user/h": "/home/user/h", "..i": "..i",
	} {
		must(t, sandbox.WriteFile(t.Context(), given, strings.NewReader(given)))
		content, _ := r.fake.Sandboxes()[0].File(clean)
		wantEqual(t, "the file at "+clean, string(content), given)
	}
	for _, name := range []string{"..", "../a", "a/../../b", "/", "/etc/a", "/workspace/../a", "/workspaces/a", "/tmpa", "a\x00", "\xff", strings.Repeat("a/", 3000)} {
		wantError(t, second(sandbox.ReadFile(t.Context(), name)), cellar.ErrInvalid)
		wantError(t, second(sandbox.ListFiles(t.Context(), name, 1)), cellar.ErrInvalid)
		wantError(t, sandbox.RemoveFile(t.Context(), name), cellar.ErrInvalid)
	}
	for _, name := range []string{"", ".", "/workspace", "/tmp/", "a/.."} {
		wantError(t, sandbox.WriteFile(t.Context(), name, strings.NewReader("")), cellar.ErrInvalid, "folder")
		wantError(t, sandbox.RemoveFile(t.Context(), name), cellar.ErrInvalid, "folder")
	}
	wantError(t, sandbox.WriteFile(t.Context(), "new/", strings.NewReader("")), cellar.ErrInvalid, "folder")
}

func FuzzPaths(f *testing.F) {
	for _, seed := range []string{"a/b", "../a", "/workspace/../tmp/a", "/workspace//..a", "/home/user/../x", "a/./../..", "/workspace/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if clean, err := cellar.CleanPath(name); err == nil {
			placed := clean
			if !path.IsAbs(clean) {
				placed = path.Join("/workspace", clean)
			}
			inside := func(root string) bool { return strings.HasPrefix(placed+"/", root+"/") }
			again, _ := cellar.CleanPath(clean)
			if again != clean || slices.Contains(strings.Split(clean, "/"), "..") || !slices.ContainsFunc([]string{"/workspace", "/tmp", "/home/user"}, inside) {
				t.Errorf("%q became %q, and then %q", name, clean, again)
			}
		}
		for _, file := range newRig(t, cellar.Config{}).answer(cellar.Result{Files: []cellar.File{{Path: name}}}).Files {
			if path.Join("/out", file.Path) != "/out/"+file.Path {
				t.Errorf("a result lists %q", file.Path)
			}
		}
	})
}

func TestAResultsFilesAreVetted(t *testing.T) {
	r := newRig(t, cellar.Config{})
	result := r.answer(cellar.Result{Files: []cellar.File{
		{Path: "../a"}, {Path: "/tmp/a"}, {Path: "/workspace/a"}, {Path: "."}, {Path: "b", Size: -1},
		{Path: "o/a.CSV", MIMEType: "text/html", Content: []byte("a")},
	}})
	wantEqual(t, "the files", fmt.Sprint(result.Files, result.DroppedFiles), "[{o/a.CSV 1 text/csv []}] 5")
	result = r.answer(cellar.Result{Files: slices.Repeat([]cellar.File{{Path: "a"}}, 1002), DroppedFiles: 1})
	wantEqual(t, "the counts", fmt.Sprint(len(result.Files), result.DroppedFiles), "1000 3")
}

func TestFileContentsStayWithinTheLimitWhateverSizesAreClaimed(t *testing.T) {
	r := newRig(t, withLimits(cellar.Limits{FileContents: 10}))
	r.sandbox("key")
	var files []cellar.File
	for _, content := range []string{"sixsix", "fiver", "four", ""} {
		r.fake.Sandboxes()[0].SetFile("f"+content, []byte(content))
		files = append(files, cellar.File{Path: "f" + content})
	}
	result := r.answer(cellar.Result{Files: append(files, cellar.File{Path: "gone"})}, cellar.WithFileContents())
	var got []string
	for _, file := range result.Files {
		if file.Content != nil {
			got = append(got, string(file.Content))
		}
	}
	wantEqual(t, "the contents", fmt.Sprintf("%q", got), `["sixsix" "four" ""]`)
	wantParts(t, result.Hint, "2 files", "ffiver", "10 B")
}

func TestAMoveIsCheckedBeforeTheBackEndSeesIt(t *testing.T) {
	sandbox := newRig(t, cellar.Config{}).sandbox("key")
	must(t, sandbox.WriteFile(t.Context(), "a/b", strings.NewReader("kept")))
	for _, paths := range [][2]string{{"a", "a/c"}, {"a/b", "a"}, {".", "c"}, {"a", "/tmp"}, {"a", "../a"}, {"/etc/passwd", "c"}} {
		wantError(t, sandbox.MoveFile(t.Context(), paths[0], paths[1]), cellar.ErrInvalid)
	}
	must(t, sandbox.MoveFile(t.Context(), "a/b", "/workspace/a/b"))
	must(t, sandbox.MoveFile(t.Context(), "a", "ab"))
	must(t, second(sandbox.StatFile(t.Context(), "ab/b")))
}

func TestAMissingFileWithAReplacedCharacterIsExplained(t *testing.T) {
	sandbox := newRig(t, cellar.Config{}).sandbox("key")
	wantError(t, second(sandbox.ReadFile(t.Context(), "\ufffd.txt")), fs.ErrNotExist, "not UTF-8")
}
