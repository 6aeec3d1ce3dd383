package e2b

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cellar/cellar/internal/api"
)

func notOffered(what, instead string) error {
	return api.Unsupported.Errorf("Cellar does not offer %s: %s", what, instead)
}

var (
	errRetention = notOffered("a retention time for one sandbox", "the operator sets one for all with --retention")
	errVolumes   = notOffered("volumes", "the operator can show folders to sandboxes with --mount")
	errTemplates = notOffered("template builds or a registry of templates", "the operator names environments in --config, and each is a template")
	errSecrets   = notOffered("stored secrets or identity tokens", "put the value in a network rule's header, or have the operator give it with --secret")
)

func unofferedRoutes() (routes []route) {
	add := func(guard func(func(*call) error) func(*call) error, err error, patterns ...string) {
		for _, pattern := range patterns {
			routes = append(routes, route{pattern: pattern, handle: guard(func(*call) error { return err })})
		}
	}
	unknown := notOffered("this call", "docs/e2b.md lists those that it does")
	add(withKey, errRetention, "/sandboxes/{id}/paused-retention")
	add(withKey, errTemplates, "/templates", "/templates/", "/v2/templates", "/v2/templates/", "/v3/templates", "/default-templates")
	add(withKey, errVolumes, "/volumes", "/volumes/")
	add(withKey, errSecrets, "/secrets", "/secrets/")
	add(withKey, unknown, "/sandboxes", "/sandboxes/", "/snapshots", "/v2/", "/unstable/")
	add(inSandbox, unknown, "/process.Process/", "/filesystem.Filesystem/", "/files", "/files/", "/execute", "/contexts", "/contexts/")
	return routes
}

// unofferedOptions has the errors for options whose names would not explain them.
var unofferedOptions = map[string]error{
	"pausedRetentionSeconds": errRetention, "volumeMounts": errVolumes,
	"mcp":        notOffered("an MCP gateway in the sandbox", "connect to MCP servers from your own program"),
	"httpsPorts": notOffered("ports that speak HTTPS", "serve plain HTTP in the sandbox"),
}

// refuseOthers refuses any option that asks for something and is not among
// those known, so that one from a later SDK is not passed over in silence.
func refuseOthers(options map[string]json.RawMessage, known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		var value any
		if slices.Contains(known, name) || json.Unmarshal(options[name], &value) == nil && isUnset(value) {
			continue
		}
		if err := unofferedOptions[name]; err != nil {
			return err
		}
		return api.Unsupported.Errorf("Cellar does not offer the option %.64q: leave it out", name)
	}
	return nil
}

func isUnset(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		for _, field := range value {
			// A field that is there and empty, as in {"mcp": {"github": {}}}, still asks for something.
			if field != nil && field != false {
				return false
			}
		}
		return true
	}
	return value == nil || value == false || value == "" || value == 0.0
}
