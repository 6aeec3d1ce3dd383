//go:build unix

package cellartest

import (
	"archive/zip"
	"os"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// The sample is savedVariables, a file and an installed module, saved under Python 3.10 in format 1 with no image.
func TestAStoredSaveComesBackUnderAnyPython(t *testing.T) {
	archive, err := zip.OpenReader("testdata/saved-1.zip")
	must(t, err)
	defer func() { _ = archive.Close() }()
	saved := &save{folder: t.TempDir()}
	must(t, os.CopyFS(saved.folder, archive))
	saved.Manifest, err = os.ReadFile(saved.folder + "/manifest")
	must(t, err)

	restored, missing := localSuite(t).restore(t, saved)
	if !strings.HasPrefix(missing, "the variable numbers (") || strings.Contains(missing, "; ") {
		t.Errorf("the restore lacks %q", missing)
	}
	for _, check := range savedChecks {
		restored.want(check[0], check[1])
	}
	restored.want("open('note').read(), installed.answer", "kept 42")
}

func localSuite(t *testing.T) *suite {
	return newSuite(t, func(t *testing.T) cellar.Backend {
		backend, err := local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
		must(t, err)
		return backend
	})
}
