package cellar

import (
	"cmp"
	"strings"
)

// Language is what a kernel's cells are written in.
type Language string

// The languages of kernels. All but Python need [FeatureLanguages], and their runtime in the sandbox.
const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
	R          Language = "r"
)

// runtimes names each language's process in hints. The guest's package languages says how it is started.
var runtimes = map[Language]string{Python: "Python", JavaScript: "Node", TypeScript: "Node", Bash: "Bash", R: "R"}

var languageAliases = map[string]Language{"": Python, "js": JavaScript, "ts": TypeScript}

// ParseLanguage reads a language's name in any case, or "js" or "ts". "" is Python.
func ParseLanguage(name string) (Language, error) {
	plain := strings.ToLower(strings.TrimSpace(name))
	language := cmp.Or(languageAliases[plain], Language(plain))
	if runtimes[language] == "" {
		return "", errorf(ErrInvalid, "there is no language %.40q: use python, javascript, typescript, bash or r", name)
	}
	return language, nil
}

// WithLanguage runs a cell in that language's kernel of the same name. For
// any but Python, that kernel's full name is LANGUAGE:NAME, as in "r:default".
func WithLanguage(language Language) Option {
	return func(s *settings) { s.language = language }
}

// Kernel returns the full name of the language's kernel with the given name.
func (l Language) Kernel(name string) string {
	if name = cmp.Or(name, DefaultKernel); l == Python {
		return name
	}
	return string(l) + ":" + name
}

// Language returns the language that the kernel's name gives it.
func (k *Kernel) Language() Language {
	language, _ := splitKernel(k.name)
	return language
}

func splitKernel(full string) (Language, string) {
	if prefix, name, found := strings.Cut(full, ":"); found && Language(prefix) != Python && runtimes[Language(prefix)] != "" {
		return Language(prefix), name
	}
	return Python, full
}

// inLanguage gives a cell the kernel of the language that was asked for, if one was.
func (e *Execution) inLanguage(asked Language) error {
	language, name := splitKernel(e.Kernel)
	if asked != "" {
		wanted, err := ParseLanguage(string(asked))
		switch {
		case err != nil:
			return err
		case e.Shell:
			return errorf(ErrInvalid, "a command has no language: run it as a cell")
		case language != Python && language != wanted:
			return errorf(ErrInvalid, "the kernel %.80q does not run %s: leave out the language, or name another kernel", e.Kernel, wanted)
		}
		language, e.Kernel = wanted, wanted.Kernel(name)
	}
	if language != Python && strings.ContainsRune(e.Code, 0) {
		return errorf(ErrInvalid, "the code holds a NUL byte: write it as an escape")
	}
	return nil
}

// runtime names the process that ran the cell.
func (c *resultFacts) runtime() string {
	language, _ := splitKernel(c.execution.Kernel)
	return runtimes[language]
}
