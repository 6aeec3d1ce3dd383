// Package apparmor lets one program make user namespaces on systems that, like
// Ubuntu 24.04, keep them for programs with a profile.
package apparmor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"
)

const (
	usualPath    = "/usr/local/bin/cellar"
	parseTimeout = time.Minute
)

const profileText = `# Lets Cellar make the user namespaces that its sandboxes are built from.
# It restricts nothing: Cellar confines the sandboxes itself.
abi <abi/4.0>,

profile %s "%s" flags=(unconfined) {
  userns,
}
`

// System says where a machine keeps its AppArmor parts.
type System struct {
	Setting  string // the file that says whether user namespaces are restricted
	Profiles string
	Parser   []string
}

// Host returns this machine's places. The parser is not looked for on PATH, as it runs as root.
func Host() System {
	return System{"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "/etc/apparmor.d", []string{"/sbin/apparmor_parser"}}
}

// Restricts reports whether a program needs a profile to make user namespaces.
func (s System) Restricts() bool {
	value, _ := os.ReadFile(s.Setting) // other kernels have no such file
	return strings.TrimSpace(string(value)) == "1"
}

// Profile returns the name and text of the profile for a program's real path.
func Profile(program string) (name, text string, err error) {
	// To AppArmor a path is a pattern, and could match other programs.
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-+ ", r)
	}
	if !strings.HasPrefix(program, "/") || strings.ContainsFunc(program, special) {
		return "", "", fmt.Errorf("AppArmor cannot name the path %q exactly: copy the program to %s and run that", program, usualPath)
	}
	name = "cellar"
	if program != usualPath {
		hash := sha256.Sum256([]byte(program))
		name = fmt.Sprintf("cellar-%x", hash[:4])
	}
	return name, fmt.Sprintf(profileText, name, program), nil
}

// Install loads the program's profile, and keeps it for later boots in the file that it returns.
// A profile that cannot be loaded is not kept.
func (s System) Install(ctx context.Context, program string) (string, error) {
	name, text, err := Profile(program)
	if err != nil {
		return "", err
	}
	draft, err := os.CreateTemp(s.Profiles, "."+name) // the boot passes over hidden files
	if errors.Is(err, fs.ErrPermission) {
		return "", fmt.Errorf("installing an AppArmor profile takes root: run `sudo %s doctor --fix`", program)
	} else if err != nil {
		return "", fmt.Errorf("cannot write an AppArmor profile: %w; install the apparmor package", err)
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.WriteString(text)
	if err = errors.Join(err, draft.Chmod(0o644), draft.Close()); err != nil {
		return "", err
	}

	ctx, cancel := context.WithTimeout(ctx, parseTimeout)
	defer cancel()
	parser := exec.CommandContext(ctx, s.Parser[0], s.Parser[1:]...)
	parser.Args, parser.Stdin = append(parser.Args, "--replace", "--skip-cache"), strings.NewReader(text)
	if output, err := parser.CombinedOutput(); err != nil {
		return "", fmt.Errorf("apparmor_parser did not load the profile (%w: %s): it takes the apparmor package, version 4 or later", err, strings.TrimSpace(string(output)))
	}
	path := filepath.Join(s.Profiles, name)
	return path, os.Rename(draft.Name(), path)
}
