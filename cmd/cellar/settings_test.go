//go:build !slim

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestLibraryErrorsNameSettingsThatTheCommandTurnsIntoFlags(t *testing.T) {
	root := newRootCommand()
	run, _, err := root.Find([]string{"run"})
	noError(t, err)
	isFlag := func(name string) bool { return run.Flag(name) != nil }
	for i := 3; i < len(settingFlags); i += 2 {
		if !isFlag(settingFlags[i][2:]) {
			t.Errorf("there is no flag %s", settingFlags[i])
		}
	}
	inMessage := regexp.MustCompile(`(?m)^[^/]*"(?:[^"]*[ (]--([a-z-]+)|--([a-z-]+) )`) // alone in its string, a flag is an argument for another program
	for _, folder := range []string{"../../backend", "../../internal/python/pyenv"} {
		noError(t, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			for line := range strings.Lines(string(source)) {
				// Between backquotes, a flag is another program's.
				if match := inMessage.FindStringSubmatch(line); match != nil && isFlag(match[1]+match[2]) && strings.Count(match[0], "`")%2 == 0 {
					t.Errorf("%s names --%s: name the Go setting, and list it in settingFlags", path, match[1]+match[2])
				}
			}
			return err
		}))
	}
	complete(t, program(t, "run", "--backend=kubernetes", "-c", "1")).exits(2, "name one with --image")
	hasParts(t, complete(t, program(t, "doctor", "--backend=kubernetes")).exits(1).stdout, "name one with --image")
}
