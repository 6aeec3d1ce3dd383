//go:build unix

package boot

import (
	"errors"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
)

func TestACellBehindSettingsThatFailNeverRuns(t *testing.T) {
	for name, runs := range map[string]bool{"SOUND": true, "UN=SOUND": false} {
		p := listening(t)
		spec := cellar.Spec{Limits: cellar.DefaultLimits(), Env: map[string]string{name: "1"}}
		if err := p.Configure(t.Context(), spec, client.Options{Unconfirmed: true}); err != nil {
			t.Fatal(err)
		}
		printed := ""
		_, err := p.Execute(t.Context(), cellar.Execution{
			Kernel: cellar.DefaultKernel, Code: "print('ran')", Output: func(output cellar.Output) { printed += output.Text },
		})
		if (printed != "") != runs || errors.Is(p.Err(), cellar.ErrLost) == runs {
			t.Errorf("with %s the cell printed %q, and the sandbox's error is %v (%v)", name, printed, p.Err(), err)
		}
	}
}
