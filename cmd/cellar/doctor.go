package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/hosted/checks"
	"github.com/cellar/cellar/internal/text/terminal"
)

func init() { register(newDoctorCommand) }

// diagnosis is what `cellar doctor` found.
type diagnosis struct {
	// OK says that a sandbox was made and ran a cell.
	OK       bool   `json:"ok"`
	Problem  string `json:"problem,omitempty"`
	Version  string `json:"version"`
	Platform string `json:"platform"`
	Backend  string `json:"backend,omitempty"`
	Python   string `json:"python,omitempty"`
	// Features lists every feature, with how it is enforced or how to get it.
	Features   []featureState   `json:"features,omitempty"`
	Unenforced []cellar.Feature `json:"unenforced,omitempty"`
	// Checks lists what a back end on someone else's service asked of it, in order.
	Checks []check `json:"checks,omitempty"`
}

type check struct {
	Name    string `json:"name"`
	OK      bool   `json:"ok"`
	Problem string `json:"problem,omitempty"`
}

type featureState struct {
	Name      cellar.Feature `json:"name"`
	Available bool           `json:"available"`
	Note      string         `json:"note,omitempty"`
}

func newDoctorCommand(shared *sharedFlags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what works here, what is enforced, and how to fix the rest",
		Long: "Make a sandbox with the given flags, run a cell in it, and say what works here,\n" +
			"what is enforced, and how to fix the rest. Exits 1 when no sandbox can be made.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found := &diagnosis{Version: version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			if err := found.probe(cmd, shared); err != nil {
				found.Problem = withFlags(stopCause(cmd.Context(), err).Error())
			}
			found.OK = found.Problem == ""
			var err error
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), found)
			} else {
				err = found.print(cmd.OutOrStdout())
			}
			if err == nil && !found.OK {
				return exitFailed
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	addFixFlag(cmd)
	return cmd
}

func (d *diagnosis) probe(cmd *cobra.Command, shared *sharedFlags) error {
	config := shared.managerConfig()
	if err := config.Spec.Validate(); err != nil {
		return err
	}
	backend, err := newBackend(cmd.Context(), shared.briefBackendConfig(cmd.ErrOrStderr()))
	if err != nil {
		return err
	}
	manager := cellar.NewManager(backend, config)
	defer closeManager(cmd, manager)
	defer d.describe(manager.Capabilities()) // last, as a back end may learn more while it runs
	if checker, ok := backend.(checks.Checker); ok {
		if err := checks.Run(cmd.Context(), checker, d.addCheck); err != nil {
			return err
		}
	}

	token := rand.Text()
	result, err := manager.RunOnce(cmd.Context(), cellar.Job{Code: fmt.Sprintf("import sys\nprint(%q, sys.version.split()[0])", token)})
	if err != nil {
		return err
	}
	python, answered := strings.CutPrefix(strings.TrimSpace(result.Stdout), token+" ")
	if result.Status != cellar.StatusOK || !answered {
		detail := cmp.Or(result.Hint, result.Stderr)
		if result.Error != nil {
			detail = result.Error.Name + ": " + result.Error.Message
		}
		return fmt.Errorf("a trial cell did not give its output, and ended with status %s: %.500s", result.Status, cmp.Or(detail, "try another --python"))
	}
	d.Python = python
	return manager.Warm(cmd.Context(), cellar.Spec{}) // which waits for the back end's own probes
}

func (d *diagnosis) addCheck(name string, err error) {
	tried := check{Name: name, OK: err == nil}
	if err != nil {
		tried.Problem = withFlags(err.Error())
	}
	d.Checks = append(d.Checks, tried)
}

func (d *diagnosis) describe(capabilities cellar.Capabilities) {
	d.Backend, d.Unenforced = capabilities.Name, capabilities.Unenforced()
	var doubts map[cellar.Feature]string
	if capabilities.Doubts != nil {
		doubts = capabilities.Doubts()
	}
	for _, feature := range cellar.AllFeatures() {
		d.Features = append(d.Features, featureState{feature, capabilities.Has(feature), withFlags(cmp.Or(doubts[feature], capabilities.Notes[feature]))})
	}
}

func (d *diagnosis) print(out io.Writer) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(name, state, note string) {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", name, terminal.Line(state), terminal.Line(note))
	}
	_, _ = fmt.Fprintf(table, "Cellar %s on %s\n\n", d.Version, d.Platform)
	if d.Backend != "" {
		row("back end", d.Backend, "")
	}
	if d.Python != "" {
		row("python", d.Python, "")
	}
	for _, feature := range d.Features {
		yes := "yes"
		if strings.HasSuffix(string(feature.Name), "_limit") {
			yes = "enforced"
		}
		if slices.Contains(d.Unenforced, feature.Name) {
			row(string(feature.Name), "not enforced", feature.Note)
		} else if feature.Available {
			row(string(feature.Name), yes, feature.Note)
		} else {
			row(string(feature.Name), "no", feature.Note)
		}
	}
	if len(d.Checks) > 0 {
		_, _ = fmt.Fprintln(table, "\nAsked of the service:")
	}
	for _, tried := range d.Checks {
		row(tried.Name, map[bool]string{true: "ok", false: "failed"}[tried.OK], tried.Problem)
	}
	_ = table.Flush()
	verdict := "A sandbox was made, and ran a cell."
	if !d.OK {
		verdict = "No sandbox can be made: " + terminal.Escape(d.Problem)
	}
	var trimmed strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text.String())) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := fmt.Fprintf(out, "%s\n%s\n", trimmed.String(), verdict)
	return err
}
