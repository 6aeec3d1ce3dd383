package pyenv

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// interpreter is a base install, and the venv through which it was named, if any.
type interpreter struct {
	facts
	venv     string
	isolated bool // the venv hides the base install's packages
}

func findInterpreter(ctx context.Context, name string) (interpreter, error) {
	path, err := lookPython(cmp.Or(name, "python3"))
	if err != nil {
		return interpreter{}, err
	}
	path = skipPyenvShim(path)
	// Only a base interpreter is ever cached, so a hit also shows that path is no shim.
	f, known := cachedFacts(realPath(path))
	if !known {
		if f, err = probe(ctx, path); err != nil {
			return interpreter{}, err
		}
		path = f.Executable
	}

	// Under -S only 3.14 and later notice a venv, so read its file here.
	var python interpreter
	base := realPath(path)
	if root, config := findVenv(path); root != "" {
		python.venv = root
		python.isolated = !strings.EqualFold(cmp.Or(config["include-system-site-packages"], "true"), "true")
		if copied, _ := findVenv(base); copied != "" {
			if base, err = venvBase(root, config["home"], f.LibName); err != nil {
				return interpreter{}, err
			}
		}
	}
	if python.facts, known = cachedFacts(base); known {
		return python, nil
	}
	if base != f.Executable {
		if f, err = probe(ctx, base); err != nil {
			return interpreter{}, err
		}
	}
	f.Executable = realPath(f.Executable)
	cacheFacts(f)
	python.facts = f
	return python, nil
}

// lookPython turns a name, a file or the folder of a venv into an absolute path.
func lookPython(name string) (string, error) {
	if inside := filepath.Join(name, "bin", "python3"); filepath.Base(name) != name && isFile(inside) {
		name = inside
	}
	path, err := exec.LookPath(name)
	switch {
	case err == nil:
		return filepath.Abs(path)
	case filepath.Base(name) == name:
		return "", fmt.Errorf("no %s on PATH; %s", name, pythonFix)
	default:
		return "", fmt.Errorf("%s is not an executable file; %s", name, pythonFix)
	}
}

func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// findVenv looks for pyvenv.cfg where site.py does: beside the executable and one folder up.
func findVenv(executable string) (root string, config map[string]string) {
	bin := filepath.Dir(executable)
	root = filepath.Dir(bin)
	for _, dir := range []string{bin, root} {
		data, err := os.ReadFile(filepath.Join(dir, "pyvenv.cfg"))
		if err != nil {
			continue
		}
		config = map[string]string{}
		for line := range strings.Lines(string(data)) {
			if key, value, ok := strings.Cut(line, "="); ok {
				config[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
			}
		}
		return root, config
	}
	return "", nil
}

// venvBase finds the interpreter of which a venv holds a copy.
func venvBase(root, home, versionedName string) (string, error) {
	for _, name := range []string{versionedName, "python3", "python"} {
		if path := filepath.Join(home, name); filepath.IsAbs(path) && isFile(path) {
			return realPath(path), nil
		}
	}
	return "", fmt.Errorf("the venv %s was made from a Python in %q that is gone; make it again, or name another with Environment.Python", root, home)
}

// sitesUnder returns where packages go in a venv or another prefix.
func (p interpreter) sitesUnder(prefix string) []string {
	var sites []string
	for _, lib := range p.LibDirs {
		sites = append(sites, filepath.Join(prefix, lib, p.LibName, "site-packages"))
	}
	return sites
}

// siteDirs returns the interpreter's own package folders, in site.py's order.
func (p interpreter) siteDirs() []string {
	var sites []string
	if p.venv != "" {
		sites = p.sitesUnder(p.venv)
	}
	if !p.isolated {
		if os.Getenv("PYTHONNOUSERSITE") == "" && filepath.IsAbs(p.UserSite) {
			sites = append(sites, p.UserSite)
		}
		sites = append(sites, p.Sites...)
	}
	return existingDirs(sites)
}

// pipWheel returns the wheel that ensurepip would install, or "".
func (p interpreter) pipWheel() string {
	for _, dir := range p.WheelDirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range slices.Backward(entries) {
			if strings.HasPrefix(entry.Name(), "pip-") && strings.HasSuffix(entry.Name(), ".whl") {
				return filepath.Join(dir, entry.Name())
			}
		}
	}
	return ""
}

// pipLocation returns a folder or wheel that holds the operator's own pip, never a built one, or "".
func (p interpreter) pipLocation() string {
	for _, site := range slices.Concat(p.siteDirs(), p.Sites) {
		if isFile(filepath.Join(site, "pip", "__main__.py")) {
			return site
		}
	}
	return p.pipWheel()
}
