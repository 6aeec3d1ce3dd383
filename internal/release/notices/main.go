// Notices gathers the licences of the modules in the cellar binary, which must
// go with each copy of it. From the module's root:
//
//	go run ./internal/release/notices FILE GOOS...
package main

import (
	"bytes"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var isNotice = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([.-](md|txt|mit|apache.*|bsd))?$`)

// consoleLicences are those of the JavaScript libraries that the console embeds.
const consoleLicences = "server/internal/console/page/lib/*.txt"

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: notices FILE GOOS...")
	}
	if err := write(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal("notices: ", err)
	}
}

func write(file string, systems []string) error {
	folders, err := moduleFolders(systems)
	if err != nil {
		return err
	}
	text := bytes.NewBufferString("The cellar binary holds the modules and libraries below, and Go's standard library, whose licence is that of golang.org/x/sys.\n")
	for _, module := range slices.Sorted(maps.Keys(folders)) {
		entries, err := os.ReadDir(folders[module])
		if err != nil {
			return err
		}
		entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return entry.IsDir() || !isNotice.MatchString(entry.Name()) })
		if len(entries) == 0 {
			return fmt.Errorf("%s has no licence file by a known name: look in %s", module, folders[module])
		}
		for _, entry := range entries {
			notice, err := os.ReadFile(filepath.Join(folders[module], entry.Name()))
			if err != nil {
				return err
			}
			fmt.Fprintf(text, "\n======== %s: %s\n\n%s", module, entry.Name(), notice)
		}
	}
	licences, _ := filepath.Glob(consoleLicences) // the pattern is well formed
	if len(licences) == 0 {
		return fmt.Errorf("there is no %s: run this from the module's root", consoleLicences)
	}
	for _, licence := range licences {
		notice, err := os.ReadFile(licence)
		if err != nil {
			return err
		}
		fmt.Fprintf(text, "\n======== the console's %s\n\n%s", strings.TrimSuffix(filepath.Base(licence), ".txt"), notice)
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return err
	}
	return os.WriteFile(file, text.Bytes(), 0o666)
}

// moduleFolders maps each module, with its version, to its source.
func moduleFolders(systems []string) (map[string]string, error) {
	folders := map[string]string{}
	for _, system := range systems {
		list := exec.Command("go", "list", "-buildvcs=false", "-deps", "-f",
			"{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}{{end}}{{end}}", "./cmd/cellar")
		list.Env, list.Stderr = append(os.Environ(), "GOOS="+system), os.Stderr
		lines, err := list.Output()
		if err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		for line := range strings.Lines(string(lines)) {
			if module, folder, ok := strings.Cut(strings.TrimSpace(line), "\t"); ok {
				folders[module] = folder
			}
		}
	}
	return folders, nil
}
