package pyenv

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
)

const stubMarker = "CELLAR_STUB"

// writeStubs copies the metadata of the interpreter's own packages to site, so that
// the installer keeps those that fit, and does not shadow them with other versions.
func writeStubs(site string, present []distribution) error {
	for _, d := range present {
		metadata, err := os.ReadFile(filepath.Join(d.dir, "METADATA"))
		origin, _ := os.ReadFile(filepath.Join(d.dir, "direct_url.json"))
		// An editable package's source is elsewhere, where a sandbox cannot see it.
		if err != nil || bytes.Contains(bytes.ReplaceAll(origin, []byte(" "), nil), []byte(`"editable":true`)) {
			continue
		}
		name := filepath.Base(d.dir)
		if err := os.MkdirAll(filepath.Join(site, name), 0o700); err != nil {
			return err
		}
		record := fmt.Sprintf("%[1]s/METADATA,,\n%[1]s/RECORD,,\n%[1]s/%[2]s,,\n", name, stubMarker)
		if err := writeFiles(filepath.Join(site, name), map[string]string{"METADATA": string(metadata), "RECORD": record, stubMarker: ""}); err != nil {
			return err
		}
	}
	return nil
}

func removeStubs(site string) error {
	entries, _ := os.ReadDir(site)
	for _, entry := range entries {
		if dir := filepath.Join(site, entry.Name()); isFile(filepath.Join(dir, stubMarker)) {
			if err := os.RemoveAll(dir); err != nil {
				return err
			}
		}
	}
	return nil
}
