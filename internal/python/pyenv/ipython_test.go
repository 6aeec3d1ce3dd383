//go:build unix

package pyenv

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestABuildHasIPythonIfItCanBeHad(t *testing.T) {
	r := newRig(t, "pip")
	r.publish(t, module("first", "1.0"), module("second", "1.0"))
	var progress bytes.Buffer
	want := func(name string, distributions ...string) {
		t.Helper()
		env := must(Resolve(t.Context(), Request{Python: r.python, Packages: []string{name}, WithIPython: true, Progress: &progress}))(t)
		if got := env.Distributions(); !slices.Equal(got, distributions) {
			t.Errorf("with %s, got %v", name, got)
		}
	}
	want("first", "first==1.0")
	before := len(r.requests())
	want("first", "first==1.0")
	if len(r.requests()) != before || strings.Count(progress.String(), "Left out IPython") != 1 {
		t.Errorf("the index was asked again, or the loss was not told once:\n%s", &progress)
	}
	r.publish(t, module("ipython", "9.0"))
	want("second", "ipython==9.0", "second==1.0")
}
