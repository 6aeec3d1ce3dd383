package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/terminal"
)

// printer shows a guest's output as text that is safe for a terminal. It is
// escaped in a pipe too, which often ends at one.
type printer struct {
	stdout, stderr *terminal.Stream
	// closed, if set, is called when stdout cannot be written.
	closed func(error)
}

func newPrinter(stdout, stderr io.Writer) *printer {
	return &printer{stdout: terminal.NewStream(stdout), stderr: terminal.NewStream(stderr)}
}

// output prints live output. Pass it to cellar.WithOutput.
func (p *printer) output(output cellar.Output) {
	var err error
	switch output.Kind {
	case cellar.OutputStdout:
		err = p.stdout.Print(output.Text)
	case cellar.OutputStderr:
		_ = p.stderr.Print(output.Text)
	case cellar.OutputDisplay, cellar.OutputValue:
		err = p.stdout.PrintLines(displayText(output.Display))
	}
	if err != nil && p.closed != nil {
		p.closed(fmt.Errorf("cannot write to standard output: %w", innermost(err)))
	}
}

// outcome prints how a cell ended, after its live output.
func (p *printer) outcome(result *cellar.Result) {
	var lines []string
	if exception := result.Error; exception != nil && exception.Traceback != "" {
		lines = append(lines, strings.TrimRight(exception.Traceback, "\n"))
	} else if exception != nil {
		lines = append(lines, exception.Name+": "+exception.Message)
	}
	if result.Status != cellar.StatusOK && (result.Status != cellar.StatusError || result.Error == nil) {
		lines = append(lines, "status: "+string(result.Status))
	}
	if result.Hint != "" {
		lines = append(lines, "hint: "+result.Hint)
	}
	_ = p.stderr.PrintLines(strings.Join(lines, "\n"))
}

// displayText is a display's form for a terminal. Images are the saver's to mention.
func displayText(display cellar.Display) string {
	if content, _ := imageOf(display); content != nil {
		return ""
	}
	for _, mimeType := range []string{"text/markdown", "text/plain"} {
		if _, ok := display[mimeType]; ok {
			return display.Text(mimeType)
		}
	}
	return "[" + strings.Join(slices.Sorted(maps.Keys(display)), ", ") + "]"
}

// printJSON writes a value on one line that is safe for a terminal.
func printJSON(out io.Writer, value any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	if _, err := io.WriteString(out, terminal.JSON(line.String())); err != nil {
		return fmt.Errorf("cannot write to standard output: %w", innermost(err))
	}
	return nil
}
