// Command cellar runs Python in sandboxes.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/internal/text/terminal"
)

// exitStatus is an error that sets the exit code and prints nothing. Any other
// error from a subcommand is printed on one line, and exits with exitNotRun.
type exitStatus int

const (
	exitFailed exitStatus = 1 // something ran, and did not end well
	exitNotRun exitStatus = 2
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

var subcommands []func(*sharedFlags) *cobra.Command

// register adds a subcommand. Its file calls this from init. The subcommand's
// flags read CELLAR_NAME by themselves, and cmd.Context() ends on Ctrl-C or SIGTERM.
func register(newCommand func(*sharedFlags) *cobra.Command) {
	subcommands = append(subcommands, newCommand)
}

func main() {
	os.Exit(exitCode(newRootCommand().ExecuteContext(watchSignals()), os.Stderr))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "cellar",
		Short: "Run the Python that language models write, in a sandbox",
		Long: "Run the Python that language models write, in a sandbox.\n\n" +
			"Each flag also reads a variable: --allow-net reads CELLAR_ALLOW_NET. List flags repeat.",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("cellar {{.Version}}\n")
	root.SetFlagErrorFunc(explainFlagError)
	requireSubcommand(root)
	shared := addSharedFlags(root)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return completeFlags(cmd, shared) }
	for _, newCommand := range subcommands {
		cmd := newCommand(shared)
		offerTools(cmd, shared)
		root.AddCommand(cmd)
	}
	return root
}

// requireSubcommand makes a group of commands show its help, or refuse a word that it does not know.
func requireSubcommand(group *cobra.Command) {
	group.Args, group.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
	group.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		fix := fmt.Sprintf("see `%s --help`", cmd.CommandPath())
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			fix = fmt.Sprintf("did you mean `%s %s`?", cmd.CommandPath(), near[0])
		} else if strings.HasSuffix(args[0], ".py") {
			fix = fmt.Sprintf("did you mean `cellar run %s`?", args[0])
		}
		return fmt.Errorf("unknown command %q: %s", args[0], fix)
	}
}

// noArguments is cobra.NoArgs with a fix in its message.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("`%s` takes no argument: remove %q", cmd.CommandPath(), args[0])
	}
	return nil
}

func exitCode(err error, stderr io.Writer) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	printError(stderr, err)
	return int(exitNotRun)
}

// printError writes err on one line, which may quote a guest.
func printError(stderr io.Writer, err error) {
	_, _ = fmt.Fprintln(stderr, "cellar:", terminal.Line(strings.ReplaceAll(strings.TrimSpace(withFlags(err.Error())), "\n", "; ")))
}
