package testenv

import (
	"os"
	"testing"
)

// The images that scripts/rig-image builds.
const (
	BareImage = "cellar.test/python:bare"
	DataImage = "cellar.test/python:data"
)

// Rig returns a variable that scripts/rig-docker prints, such as the address
// of an engine of its own. No test uses any other engine.
func Rig(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		Unavailable(t, "this test needs %s: run `eval \"$(scripts/rig-docker start)\"` as root", variable)
	}
	return value
}
