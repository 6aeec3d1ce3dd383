package kubernetes

import (
	"testing"

	"github.com/cellar/cellar"
)

func TestAResetTakesOnlyTheSpecsVariablesFromTheGuest(t *testing.T) {
	t.Parallel()
	b := newNamespace(t).backend()
	t.Cleanup(func() { must(t, b.Close()) })
	instance, err := b.Create(t.Context(), cellar.Request{ID: "abc", Spec: cellar.Spec{Limits: cellar.DefaultLimits(), Env: map[string]string{"KEPT": "1"}}})
	must(t, err)
	defer instance.Detach()
	execute := func(kernel, code string) (printed string) {
		_, err := instance.Execute(t.Context(), cellar.Execution{Kernel: kernel, Code: code, Output: func(o cellar.Output) { printed += o.Text }})
		must(t, err)
		return printed
	}
	// The kernel that a reset asks is made to give this answer.
	resetAfterReporting := func(variables string) error {
		execute("reset abc", "import json\nreport = json.dumps("+variables+")\ndef print(_): __import__('sys').stdout.write(report)")
		return instance.Reset(t.Context())
	}
	for _, variables := range []string{`{}`, `{"KEPT": "a\0b"}`, `{"KEPT": "a" * 100_000}`} {
		wantError(t, resetAfterReporting(variables), nil, "cannot be read back")
	}
	must(t, resetAfterReporting(`{"KEPT": "1", "ADDED": "2"}`))
	if got := execute("default", "import os\nprint(os.getenv('KEPT'), os.getenv('ADDED'), end='')"); got != "1 None" {
		t.Errorf("the new pod has %s", got)
	}
}
