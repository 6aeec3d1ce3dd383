package testenv

import (
	"archive/zip"
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// Wheel is a pure-Python package made up for a test.
type Wheel struct {
	Name, Version string
	Requires      []string          // Requires-Dist values
	Files         map[string]string // by path; "DIST-INFO/" stands for that folder
}

// Filename is the name under which an index lists the wheel.
func (w Wheel) Filename() string { return w.Name + "-" + w.Version + "-py3-none-any.whl" }

// Metadata is the wheel's METADATA file.
func (w Wheel) Metadata() string {
	text := fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", w.Name, w.Version)
	for _, requirement := range w.Requires {
		text += "Requires-Dist: " + requirement + "\n"
	}
	return text
}

// Bytes builds the archive, the same each time.
func (w Wheel) Bytes(t testing.TB) []byte {
	t.Helper()
	distInfo := w.Name + "-" + w.Version + ".dist-info/"
	files := map[string]string{
		distInfo + "METADATA": w.Metadata(),
		distInfo + "WHEEL":    "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		distInfo + "RECORD":   "",
	}
	for name, content := range w.Files {
		files[strings.Replace(name, "DIST-INFO/", distInfo, 1)] = content
	}
	names := slices.Sorted(maps.Keys(files))
	files[distInfo+"RECORD"] = strings.Join(names, ",,\n") + ",,\n"

	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, name := range names {
		file, err := archive.Create(name)
		if err == nil {
			_, err = file.Write([]byte(files[name]))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return data.Bytes()
}
