package pyenv

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// skipPyenvShim returns the interpreter that a shim of the pyenv tool would
// start, which saves the 100 ms or more that its shell scripts take. In any
// but the plain case it returns path, and the shim is asked.
func skipPyenvShim(path string) string {
	shims := filepath.Dir(path)
	root := filepath.Dir(shims)
	if filepath.Base(shims) != "shims" || os.Getenv("PYENV_DIR") != "" || os.Getenv("PYENV_HOOK_PATH") != "" ||
		!bytes.Contains(head(path), []byte(`export PYENV_ROOT="`+root+`"`)) {
		return path
	}
	version := pyenvVersion(root)
	if version == "" || version == "system" || version[0] == '.' || strings.ContainsAny(version, "/#") {
		return path
	}
	if target := filepath.Join(root, "versions", version, "bin", filepath.Base(path)); isFile(target) {
		return target
	}
	return path
}

// pyenvVersion returns the first version that is selected, or "".
func pyenvVersion(root string) string {
	if selected := os.Getenv("PYENV_VERSION"); selected != "" {
		first, _, _ := strings.Cut(selected, ":")
		return first
	}
	dir, err := os.Getwd()
	if err != nil {
		return ""
	}
	file := filepath.Join(root, "version")
	for last := ""; dir != last; last, dir = dir, filepath.Dir(dir) {
		if local := filepath.Join(dir, ".python-version"); isFile(local) {
			file = local
			break
		}
	}
	for word := range strings.FieldsSeq(string(head(file))) {
		return word
	}
	return ""
}

func head(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, 1024))
	return data
}
