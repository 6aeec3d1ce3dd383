package pyenv

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Satisfies reports whether the interpreter meets a requires-python value such
// as ">=3.11,<3.14". An empty value is always met.
func (e *Env) Satisfies(requiresPython string) (bool, error) {
	return satisfies(e.Version, requiresPython)
}

// clausePattern's groups are the operator, the release, and a wildcard, pre-release or post-release.
var clausePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(===|==|~=|!=|<=|>=|<|>)\s*v?(\d{1,9}(?:\.\d{1,9})*)(\.\*|[._-]?(?:a|b|c|rc|alpha|beta|dev|post)\.?\d*)?$`)
})

func satisfies(version, specifiers string) (bool, error) {
	all := true
	for clause := range strings.SplitSeq(specifiers, ",") {
		if clause = strings.TrimSpace(clause); clause == "" {
			continue
		}
		met, valid := meets(version, clause)
		if !valid {
			return false, fmt.Errorf("requires-python %.80q is not a version specifier; write it like \">=3.11\"", specifiers)
		}
		all = all && met
	}
	return all, nil
}

// meets applies one PEP 440 clause to a final release.
func meets(version, clause string) (met, valid bool) {
	match := clausePattern().FindStringSubmatch(strings.ToLower(clause))
	if match == nil {
		return false, false
	}
	operator, release, suffix := match[1], match[2], match[3]
	parts := strings.Count(release, ".") + 1
	have, want := numbers(version, parts+3), numbers(release, parts+3)
	if suffix == ".*" {
		return slices.Equal(have[:parts], want[:parts]) == (operator == "=="), operator == "==" || operator == "!="
	}
	order := slices.Compare(have, want)
	if order == 0 && strings.Contains(suffix, "post") {
		order = -1
	} else if order == 0 && suffix != "" {
		order = 1
	}
	switch operator {
	case "===":
		return version == release+suffix, true
	case "~=":
		return order >= 0 && slices.Equal(have[:parts-1], want[:parts-1]), parts > 1
	case "!=":
		return order != 0, true
	}
	return strings.Contains(operator, [...]string{"<", "=", ">"}[order+1]), true
}

// numbers splits a release into count numbers, padded with zeros.
func numbers(release string, count int) []int {
	parsed := make([]int, count)
	for i, part := range strings.SplitN(release, ".", count) {
		parsed[i], _ = strconv.Atoi(part)
	}
	return parsed
}
