package hosted

import (
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/cellar/cellar/internal/hosted/checks"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

//go:embed trials.py
var probeCode string

// Checks tries what the guest needs of a service. run returns what a program printed.
// A service that keeps state must also keep its interpreter and its working folder.
func Checks(run func(ctx context.Context, code string) (string, error), keepsState bool) []checks.Step {
	probe := func(without string, names ...string) func(context.Context) error {
		return func(ctx context.Context) error {
			for _, name := range names {
				code := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s\nattempt(%q)", probeCode, name))
				printed, err := run(ctx, fmt.Sprintf("exec(__import__('binascii').a2b_base64(%q), {})", code))
				_, said, found := strings.Cut(printed, "cellar-probe:")
				switch said, _, _ = strings.Cut(said, "\n"); {
				case err != nil:
					return err
				case !found:
					return fmt.Errorf("what the code printed did not come back; the service said: %.200q", printed)
				case strings.TrimSpace(said) != "ok":
					return errors.New(cloudapi.Printable(said) + "; " + without)
				}
			}
			return nil
		}
	}
	const useAnother = "use another back end"
	folder := checks.Step{Name: "write in the working folder", Try: probe(useAnother, "folder")}
	if !keepsState {
		folder.Optional, folder.Try = true, probe("cells run, but unless /tmp is writable they cannot write files or draw with matplotlib", "folder")
	}
	steps := []checks.Step{
		{Name: "run Python", Try: probe(useAnother, "python")},
		folder,
		{Name: "set a timer", Try: probe("cells run", "timer"), Optional: true},
		{Name: "start a process", Try: probe("cells run, but shell commands and ! lines do not", "process"), Optional: true},
	}
	if keepsState {
		steps = append(steps, checks.Step{Name: "keep state between calls", Try: probe(useAnother, "leave", "find")})
	}
	return steps
}
