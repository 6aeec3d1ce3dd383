package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/terminal"
)

func init() { register(newShellCommand) }

// sizePoll stands in for SIGWINCH, which Windows lacks.
const sizePoll = 200 * time.Millisecond

type shellFlags struct {
	key      string
	files    []string
	forwards forwards
}

func newShellCommand(shared *sharedFlags) *cobra.Command {
	f := &shellFlags{}
	cmd := &cobra.Command{
		Use:   "shell",
		Short: "Open a terminal in a sandbox",
		Long:  "Open a terminal in a sandbox. Exits with the shell's exit code.",
		Args:  noArguments,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.execute(cmd, shared) },
	}
	cmd.Flags().StringVar(&f.key, "key", "", "`NAME` of a sandbox under --state-dir or on a server, or of a lasting workspace under --workspace-dir")
	cmd.Flags().StringArrayVar(&f.files, "file", nil, "`PATH` of a file to copy into the workspace")
	f.forwards.addFlag(cmd)
	return cmd
}

func (f *shellFlags) execute(cmd *cobra.Command, shared *sharedFlags) error {
	if err := checkKey(f.key, "", shared); err != nil {
		return err
	}
	attachments, err := checkAttachments(f.files, shared.spec.Limits)
	if err != nil {
		return err
	}
	manager, err := openManager(cmd, shared.briefBackendConfig(cmd.ErrOrStderr()), shared.managerConfig())
	if err != nil {
		return err
	}
	defer closeManager(cmd, manager)
	session := &session{cmd: cmd, manager: manager, key: cmp.Or(f.key, rand.Text()), kept: f.key != "" && shared.keepsSandboxes(), attachments: attachments}
	defer session.close()
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if err := session.open(ctx); err != nil {
		return err
	}
	if err := f.forwards.open(ctx, cmd, manager, session.key); err != nil {
		return err
	}
	result, err := attachTerminal(ctx, session.sandbox, cmd.InOrStdin(), cmd.OutOrStdout())
	switch {
	case err != nil:
		return stopCause(cmd.Context(), err)
	case result.ExitCode == nil:
		return errors.New(cmp.Or(result.Hint, "the shell was cut off"))
	case *result.ExitCode != 0:
		return exitStatus(*result.ExitCode)
	}
	return nil
}

func terminalSize(out io.Writer) cellar.TerminalSize {
	if file, ok := out.(*os.File); ok {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil && cols > 0 && rows > 0 {
			return cellar.TerminalSize{Cols: cols, Rows: rows}
		}
	}
	return cellar.TerminalSize{Cols: 80, Rows: 24}
}

// attachTerminal relays bytes, so the sandbox never holds this machine's terminal itself.
func attachTerminal(ctx context.Context, sandbox *cellar.Sandbox, in io.Reader, out io.Writer) (*cellar.Result, error) {
	size := terminalSize(out)
	screen := &terminal.Screen{Out: out}
	show := cellar.WithOutput(func(output cellar.Output) { screen.Show(output.Text) })
	file, ok := in.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) { // a terminal would take a script's tabs for keys
		script, err := sandbox.Start(ctx, `exec "$0"`, cellar.WithStdin(in), show)
		if err != nil {
			return nil, err
		}
		defer script.Kill()
		return script.Wait(ctx)
	}
	shell, err := sandbox.Start(ctx, "", cellar.WithTerminal(size), show)
	if err != nil {
		return nil, err
	}
	defer shell.Kill()
	cooked, err := term.MakeRaw(int(file.Fd()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = term.Restore(int(file.Fd()), cooked) }()
	go func() {
		for keys := make([]byte, 4096); ; {
			n, err := in.Read(keys)
			if err != nil { // the window has closed
				shell.Kill()
			}
			if err != nil || shell.Write(ctx, keys[:n]) != nil {
				return
			}
		}
	}()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(sizePoll) {
			if now := terminalSize(out); now != size && shell.Resize(ctx, now) == nil {
				size = now
			}
		}
	}()
	return shell.Wait(ctx)
}
