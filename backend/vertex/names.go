package vertex

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cellar/cellar"
)

const (
	engineForm  = "projects/P/locations/L/reasoningEngines/E"
	sandboxForm = engineForm + "/sandboxEnvironments/S"
)

// isID reports whether text is safe as one segment of a URL's path.
func isID(text string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:"
	return len(text) <= 200 && strings.Trim(text, allowed) == "" && strings.Trim(text, ".") != ""
}

// isName reports whether a resource name from the service is safe in a URL.
func isName(name string) bool {
	for segment := range strings.SplitSeq(name, "/") {
		if !isID(segment) {
			return false
		}
	}
	return strings.HasPrefix(name, "projects/")
}

// idsOf returns the ids in a resource name of the given form, or nil.
func idsOf(name, form string) []string {
	segments, wanted := strings.Split(name, "/"), strings.Split(form, "/")
	if !isName(name) || len(segments) != len(wanted) {
		return nil
	}
	var ids []string
	for i := 0; i < len(segments); i += 2 {
		if segments[i] != wanted[i] {
			return nil
		}
		ids = append(ids, segments[i+1])
	}
	return ids
}

// readNames takes the project and the location from a full name, and leaves Engine an id.
func (c *Config) readNames() error {
	name, form, setting := c.Engine, engineForm, "vertex.Config.Engine"
	if c.Sandbox != "" {
		name, form, setting = c.Sandbox, sandboxForm, "vertex.Config.Sandbox"
	}
	if c.Sandbox != "" || name != "" && !isID(name) {
		ids := idsOf(name, form)
		if ids == nil {
			return fmt.Errorf("%w: %s cannot be %.200q: give %s", cellar.ErrInvalid, setting, name, form)
		}
		if c.Location != "" && c.Location != ids[1] {
			return fmt.Errorf("%w: %s is in the region %s, not %.40q: drop vertex.Config.Location", cellar.ErrInvalid, setting, ids[1], c.Location)
		}
		c.Project, c.Location, c.Engine = ids[0], ids[1], ids[2]
	}
	c.Location = cmp.Or(c.Location, DefaultLocation)
	// It becomes part of the host that gets the credentials.
	if strings.Trim(c.Location, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" || !strings.Contains(c.Location, "-") {
		return fmt.Errorf("%w: %.40q is not a region: give vertex.Config.Location one such as %s", cellar.ErrInvalid, c.Location, DefaultLocation)
	}
	return nil
}
