package pyenv

import (
	"fmt"
	"regexp"
	"strings"
)

// explain turns the output of a failed uv or pip into a cause and a fix.
// The order matters: to pip, an index that is down has no matching package.
func explain(output, pythonVersion string) string {
	text := strings.Join(strings.Fields(output), " ")
	find := func(pattern string) []string { return regexp.MustCompile(pattern).FindStringSubmatch(text) }
	switch {
	case find(`No space left on device|Disk quota exceeded`) != nil:
		return "the disk is full; free some space, or set CELLAR_CACHE_DIR to another disk"
	case find(`Cellar builds nothing from source|URL dependenc|cannot depend on packages which are not also hosted`) != nil:
		return "a package requires another by URL, which is not allowed; install it in a venv and name that with Environment.Python"
	case find(`(?i)CERTIFICATE_VERIFY_FAILED|invalid peer certificate`) != nil:
		return "the package index's certificate is not trusted; name its CA bundle in PIP_CERT"
	case find(`401 (Unauthorized|Client Error)|401 Error|403 (Forbidden|Client Error)|User for `) != nil:
		return "the package index refused the request; check the credentials in pip's index-url or uv's index"
	case find(`after connection broken by|Max retries exceeded|Read timed out|error sending request|Failed to fetch|Request failed after`) != nil:
		return "the package index cannot be reached; check the network and pip's index-url or uv's index"
	}
	for _, pattern := range []string{
		`No matching distribution found for ([^\s;]+)`,
		`(\S+) was not found in the (?:package registry|provided package locations)`,
		`there (?:is no version|are no versions) of (\S+)`,
		`(\S+) ha(?:s|ve) no (?:usable )?wheels`,
	} {
		if match := find(pattern); match != nil {
			return fmt.Sprintf("the index has no wheel of %s for Python %s on this platform; check the name and version, or install it in a venv and name that with Environment.Python", oneLine(match[1]), pythonVersion)
		}
	}
	if match := find(`(?:ERROR: Cannot install|No solution found when resolving dependencies:?) (.*)`); match != nil {
		return fmt.Sprintf("the versions do not fit together (%s); loosen them", oneLine(match[1]))
	}
	if match := find(`(?:ERROR:|error:|×) (.*)`); match != nil {
		return oneLine(match[1])
	}
	return oneLine(text[max(0, len(text)-maxErrorDetail):])
}
