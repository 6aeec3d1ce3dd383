package pyenv

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	maxRequirements      = 500
	maxRequirementLength = 500
)

// requirementPattern is PEP 508 without URLs. Its groups are the text before the marker, and the marker.
var requirementPattern = sync.OnceValue(func() *regexp.Regexp {
	const (
		name    = `[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?`
		extras  = `\[ *(?:` + name + `(?: *, *` + name + `)*)? *\]`
		compare = `(?:===|==|~=|!=|<=|>=|<|>)`
		clause  = compare + ` *v?[0-9][A-Za-z0-9.*+!_-]*`
		clauses = clause + `(?: *, *` + clause + `)*(?: *,)?`
		value   = `(?:(?:python|os|sys|platform|implementation)_[a-z_]+|"[\w .*+!,<>=~#:-]*"|'[\w .*+!,<>=~#:-]*')`
		test    = `[ (]*` + value + `(?: *` + compare + ` *| +(?:not +)?in +)` + value + `[ )]*`
		marker  = test + `(?:\b(?:and|or)\b` + test + `)*`
	)
	return regexp.MustCompile(`^(` + name + ` *(?:` + extras + `)? *(?:` + clauses + `|\( *` + clauses + ` *\))?) *(?:;(` + marker + `))?$`)
})

// CheckRequirement accepts a plain PEP 508 specifier, such as "pandas[excel]>=2".
// It refuses what an installer would read as an option, a URL, a path or an archive.
func CheckRequirement(spec string) error {
	if len(spec) > maxRequirementLength {
		return fmt.Errorf("package %.40q... is longer than %d bytes; give one requirement at a time", spec, maxRequirementLength)
	}
	match := requirementPattern().FindStringSubmatch(strings.TrimSpace(spec))
	if match == nil || strings.Count(match[2], "(") != strings.Count(match[2], ")") || namesArchive(match[1]) {
		return fmt.Errorf("package %q is not a plain requirement; give a name with an optional version, such as pandas or pandas>=2 (no option, URL, path or file)", hideCredentials(spec))
	}
	return nil
}

// namesArchive reports whether pip or uv would take the name, or all of the text, for a file's.
func namesArchive(requirement string) bool {
	words := strings.FieldsFunc(strings.ToLower(requirement), func(r rune) bool { return strings.ContainsRune(" [](),<>=!~", r) })
	for _, suffix := range strings.Fields(".whl .zip .egg .tar .tgz .tbz .txz .tlz .tar.gz .tar.bz2 .tar.xz .tar.lz .tar.lzma .tar.zst") {
		if slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix(word, suffix) }) {
			return true
		}
	}
	return false
}

// normalizeRequirements checks the list and puts it in one order, so that equal sets share a build.
func normalizeRequirements(specs []string) ([]string, error) {
	if len(specs) > maxRequirements {
		return nil, fmt.Errorf("%d packages is over the limit of %d; install them in a venv and name it with Environment.Python", len(specs), maxRequirements)
	}
	var requirements []string
	for _, spec := range specs {
		if err := CheckRequirement(spec); err != nil {
			return nil, err
		}
		requirements = append(requirements, strings.TrimSpace(spec))
	}
	slices.Sort(requirements)
	return slices.Compact(requirements), nil
}

var userinfoPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*@`) })

func hideCredentials(text string) string {
	return userinfoPattern().ReplaceAllString(text, "://****@")
}
