package console

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const maxFilter = 1024

// filterTerm runs up to a space that is not in quotes.
var filterTerm = regexp.MustCompile(`(?:"[^"]*"?|[^\s"])+`)

// filter holds terms in lower case, all of which a sandbox must match.
type filter []string

func parseFilter(text string) (filter, error) {
	if len(text) > maxFilter {
		return nil, api.Invalid.Errorf("the filter is over %d bytes: shorten it", maxFilter)
	}
	terms := filterTerm.FindAllString(strings.ToLower(text), -1)
	for i, term := range terms {
		terms[i] = strings.ReplaceAll(term, `"`, "")
	}
	return terms, nil
}

func (f filter) matches(info *cellar.Info) bool {
	if len(f) == 0 {
		return true
	}
	sandbox := api.SandboxOf(*info)
	return !slices.ContainsFunc(f, func(term string) bool { return !hasTerm(&sandbox, term) })
}

// hasTerm finds a word in any part of a field, and NAME=VALUE only as a whole.
func hasTerm(sandbox *api.Sandbox, term string) bool {
	wantedName, wanted, exact := strings.Cut(term, "=")
	has := func(name, value string) bool {
		if exact {
			return strings.EqualFold(name, wantedName) && strings.EqualFold(value, wanted) || strings.EqualFold(value, term)
		}
		return strings.Contains(strings.ToLower(value), term)
	}
	for name, value := range sandbox.Metadata {
		if has(name, value) || has("", name) {
			return true
		}
	}
	return has("id", sandbox.ID) || has("key", sandbox.Key) || has("environment", sandbox.Environment) || term == "state="+sandbox.State
}
