package main

import "testing"

func TestCloudRunRefusesARuntime(t *testing.T) {
	cmd := program(t, "run", "--backend", "cloudrun", "--runtime", "runsc", "-c", "1")
	hasParts(t, complete(t, cmd).exits(2).stderr, "--runtime")
}
