package pyenv

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/disk/cachedir"
)

//go:embed probe.py
var probeSource string

const (
	probeTimeout = 30 * time.Second
	pythonFix    = "install CPython 3.10 or later, or name one with Environment.Python"
)

// facts is what probe.py prints. Its folders need not exist.
type facts struct {
	Executable     string
	Implementation string
	Version        string
	Platform       string
	Prefixes       []string
	Sites          []string
	UserSite       string
	LibDirs        []string // "lib", and "lib64" on some systems
	LibName        string   // "python3.12"
	WheelDirs      []string
}

// probe asks the program at path about itself.
func probe(ctx context.Context, path string) (facts, error) {
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var stdout, stderr tail
	cmd := command(limited, path, "-I", "-S", "-c", probeSource)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := runChild(cmd)

	var f facts
	switch {
	case ctx.Err() != nil:
		return f, ctx.Err()
	case limited.Err() != nil:
		return f, fmt.Errorf("%s did not answer within %v; %s", path, probeTimeout, pythonFix)
	case strings.Contains(stderr.String(), "Unknown option: -I"), strings.Contains(stderr.String(), "SyntaxError"):
		return f, fmt.Errorf("%s is too old a Python; %s", path, pythonFix)
	case err != nil:
		first, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return f, fmt.Errorf("%s is not a working Python (%s); %s", path, oneLine(fmt.Sprintf("%v: %.100s", err, first)), pythonFix)
	case json.Unmarshal(stdout.lastLine(), &f) != nil || !filepath.IsAbs(f.Executable):
		return f, fmt.Errorf("%s is not a Python; %s", path, pythonFix)
	case f.Implementation != "CPython":
		return f, fmt.Errorf("%s is %s, not CPython; %s", path, oneLine(f.Implementation), pythonFix)
	}
	if supported, err := satisfies(f.Version, ">=3.10"); err != nil || !supported {
		return f, fmt.Errorf("%s is Python %s, which is too old; %s", path, oneLine(f.Version), pythonFix)
	}
	return f, nil
}

// factsFile is where the facts of a base interpreter's real file are kept, or "" if nowhere.
// Its name covers all that the facts depend on.
func factsFile(executable string) string {
	info, err := os.Stat(executable)
	if err != nil {
		return ""
	}
	dir, err := cachedir.Path("interpreters")
	if err != nil {
		return ""
	}
	return filepath.Join(dir, digest(probeSource, executable, fileIdentity(info), os.Getenv("HOME"), os.Getenv("PYTHONUSERBASE")))
}

func cachedFacts(executable string) (facts, bool) {
	var f facts
	data, err := os.ReadFile(factsFile(executable))
	ok := err == nil && json.Unmarshal(data, &f) == nil && f.Executable == executable
	return f, ok
}

// cacheFacts needs no lock: racing writers write the same bytes, and a partial file is not JSON.
func cacheFacts(f facts) {
	if data, err := json.Marshal(f); err == nil {
		_ = os.WriteFile(factsFile(f.Executable), data, 0o600) // without it the next start is only slower
	}
}

func digest(parts ...string) string {
	var text bytes.Buffer
	for _, part := range parts {
		fmt.Fprintf(&text, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%.12x", sha256.Sum256(text.Bytes()))
}
