package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/cellar/cellar"
)

// Policy sees each piece of code or command just as it will run. An error
// refuses it, and the model reads the error's text.
type Policy func(ctx context.Context, code Code) error

// Policies returns a policy that asks each of several in turn, until one refuses.
func Policies(policies ...Policy) Policy {
	return func(ctx context.Context, code Code) error {
		for _, policy := range policies {
			if err := policy(ctx, code); err != nil {
				return err
			}
		}
		return nil
	}
}

// DenyList refuses Python that uses certain names, going by its syntax tree.
// It is a guard rail for a model that means well, not a boundary: code can
// reach any name in ways that no syntax shows. The sandbox is the boundary.
type DenyList struct {
	// Names holds modules ("subprocess"), their members ("os.system") and
	// built-ins ("eval"). A name covers all that is below it.
	Names []string
	// AllowShell lets shell commands, "!" lines and %pip through unchecked.
	// Otherwise they are refused, as the list cannot see into them.
	AllowShell bool
}

// Validate reports a name that no code could use, and that would so deny nothing.
func (d DenyList) Validate() error {
	isOdd := func(r rune) bool {
		return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r)
	}
	for _, name := range d.Names {
		for word := range strings.SplitSeq(name, ".") {
			if word == "" || strings.ContainsFunc(word, isOdd) {
				return fmt.Errorf("the deny list cannot hold %.80q: give each Python name by itself, such as subprocess or os.system", name)
			}
		}
	}
	return nil
}

// Policy returns the list's policy. It parses code in a throw-away sandbox of
// the manager's, and refuses whatever it cannot check: all code, if the list is not valid.
func (d DenyList) Policy(manager *cellar.Manager) Policy {
	names, invalid := []string{}, d.Validate()
	for _, name := range d.Names {
		names = append(names, strings.TrimPrefix(name, "builtins."))
	}
	return func(ctx context.Context, code Code) error {
		if invalid != nil {
			return invalid
		} else if code.Shell && d.AllowShell {
			return nil
		} else if code.Shell {
			return errors.New("shell commands are not allowed here: use Python")
		}
		var refusal string
		request := map[string]any{"source": code.Source, "names": names, "allow_shell": d.AllowShell}
		if err := examine(ctx, manager, "refusal", request, &refusal); err != nil {
			return fmt.Errorf("the code could not be checked against the deny list: %w", err)
		}
		if refusal != "" {
			return errors.New(refusal)
		}
		return nil
	}
}
