package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// UV returns the path of uv on PATH, and ends the test as Unavailable without one.
func UV(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath("uv")
	if err != nil {
		Unavailable(t, "this test needs uv on PATH: %v", err)
	}
	return path
}

// ForgetIndexes hides this machine's pip, uv and proxy settings for the rest of
// the test, so that installers reach only what the test names.
func ForgetIndexes(t testing.TB) {
	t.Helper()
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "PIP_") || strings.HasPrefix(name, "UV_") || strings.HasSuffix(strings.ToLower(name), "_proxy") ||
			strings.HasSuffix(name, "_CA_BUNDLE") || strings.HasPrefix(name, "SSL_CERT_") {
			t.Setenv(name, "") // so that it is put back
			if err := os.Unsetenv(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	empty := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", empty)
	t.Setenv("XDG_CONFIG_DIRS", filepath.Join(empty, "system"))
	t.Setenv("NETRC", filepath.Join(empty, "netrc"))
	t.Setenv("PIP_CONFIG_FILE", os.DevNull)
	t.Setenv("PIP_NO_CACHE_DIR", "1")
	t.Setenv("PIP_RETRIES", "0")
	t.Setenv("UV_CACHE_DIR", t.TempDir())
	t.Setenv("UV_HTTP_RETRIES", "0")
}

// ForgetNPM does the same for npm, whose settings are then in the file that NPM_CONFIG_USERCONFIG names.
func ForgetNPM(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("npm"); err != nil {
		Unavailable(t, "this test needs npm on PATH: %v", err)
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(strings.ToLower(name), "npm_config_") || name == "NODE_EXTRA_CA_CERTS" {
			t.Setenv(name, "") // npm passes over an empty one
		}
	}
	empty := t.TempDir()
	for _, name := range []string{"USERCONFIG", "GLOBALCONFIG", "CACHE"} {
		t.Setenv("NPM_CONFIG_"+name, filepath.Join(empty, name))
	}
}
