package pyenv

// These serve back ends that run an installer somewhere other than on this host.

// Normalize checks requirements and puts them in one order.
func Normalize(requirements []string) ([]string, error) { return normalizeRequirements(requirements) }

// Explain turns the output of a failed pip into a cause and a fix.
func Explain(output, pythonVersion string) string { return explain(output, pythonVersion) }
