package pyenv

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Has reports whether a top-level module is in SiteDirs. It runs nothing, so
// it misses a module that only a .pth file makes importable.
func (e *Env) Has(module string) bool {
	if module == "" || strings.ContainsAny(module, `./\`) {
		return false
	}
	for _, site := range e.SiteDirs {
		entries, _ := os.ReadDir(site)
		for _, entry := range entries {
			name, extension, _ := strings.Cut(entry.Name(), ".")
			if name == module && isModule(filepath.Join(site, entry.Name()), extension) {
				return true
			}
		}
	}
	return false
}

func isModule(path, extension string) bool {
	if extension == "" {
		// Removing a package often leaves its folder with only bytecode caches in it.
		entries, _ := os.ReadDir(path)
		return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() != "__pycache__" })
	}
	return extension == "py" || extension == "pyc" || filepath.Ext(path) == ".so"
}

type distribution struct{ name, version, dir string }

// distributions leaves out a package that an earlier folder shadows.
func distributions(sites []string) []distribution {
	var found []distribution
	seen := map[string]bool{}
	for _, site := range sites {
		entries, _ := os.ReadDir(site)
		for _, entry := range entries {
			stem, ok := strings.CutSuffix(entry.Name(), ".dist-info")
			dash := strings.LastIndexByte(stem, '-')
			if !ok || dash <= 0 || stem[0] == '~' { // pip renames to ~ what it is about to remove
				continue
			}
			if name := canonicalName(stem[:dash]); !seen[name] {
				seen[name] = true
				found = append(found, distribution{name, stem[dash+1:], filepath.Join(site, entry.Name())})
			}
		}
	}
	return found
}

// canonicalName follows PEP 503.
func canonicalName(name string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '-' || r == '_' || r == '.' })
	return strings.Join(words, "-")
}
