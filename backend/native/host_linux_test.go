package native

import (
	"strings"
	"testing"
)

func TestNamespacesAreBlamedOnlyForARefusal(t *testing.T) {
	for failure, blamed := range map[string]bool{
		"fork/exec /usr/bin/python3: operation not permitted": true,
		"fork/exec /usr/bin/python3: no space left on device": true,
		"step mount: Permission denied":                       true,
		"step mount: No such file or directory":               false,
		"step mount: Invalid argument":                        false,
		"step write: No space left on device":                 false,
		"step fork: Cannot allocate memory":                   false,
	} {
		if err := explainStep(failure); (err.Error() == explainNamespaces(failure).Error()) != blamed || !blamed && strings.Contains(err.Error(), "namespace") {
			t.Errorf("%q gave %v", failure, err)
		}
	}
}
