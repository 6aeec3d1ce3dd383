//go:build !slim

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/codemode"
	"github.com/cellar/cellar/internal/text/terminal"
)

// maxShownArguments is the most that a person is asked to read. A longer call is refused, not cut.
const maxShownArguments = 16 << 10

type toolFlags struct {
	file     string
	approver string
	config   codemode.Config
}

// offerTools gives the commands that run code the flags of code mode, and keeps the servers running while they do.
func offerTools(cmd *cobra.Command, shared *sharedFlags) {
	if !slices.Contains([]string{"run", "ask", "mcp", "serve"}, cmd.Name()) {
		return
	}
	f, flags, run := &toolFlags{}, cmd.Flags(), cmd.RunE
	flags.StringVar(&f.file, "mcp-config", "", "JSON `FILE` of MCP servers, whose tools code can import from cellar_tools")
	flags.StringArrayVar(&f.config.Allow, "mcp-allow", nil, "`SERVER.TOOL`, or a pattern with *, to offer; the rest are hidden")
	flags.StringArrayVar(&f.config.Confirm, "mcp-confirm", nil, "`SERVER.TOOL`, or a pattern with *, whose calls need approval")
	flags.StringVar(&f.approver, "mcp-approver", "", "`PROGRAM` that reads a call as JSON, and approves it by exiting with 0")
	flags.Var(countValue(&f.config.MaxCalls), "mcp-max-calls", "limit on one cell's tool calls (default 1000)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.file == "" {
			if len(f.config.Allow)+len(f.config.Confirm)+len(f.approver)+f.config.MaxCalls > 0 {
				return errors.New("there are no tools for the --mcp flags to govern: give --mcp-config")
			}
			return run(cmd, args)
		}
		tools, err := f.connect(cmd, shared)
		if err != nil {
			return stopCause(cmd.Context(), err)
		}
		defer func() { _ = tools.Close() }()
		shared.spec.Functions = append(shared.spec.Functions, tools.Function())
		return run(cmd, args)
	}
}

func (f *toolFlags) connect(cmd *cobra.Command, shared *sharedFlags) (_ *codemode.Tools, err error) {
	if f.config.Servers, err = codemode.ReadServers(f.file); err != nil {
		return nil, err
	}
	f.config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	switch {
	case f.approver != "":
		if f.approver, err = exec.LookPath(f.approver); err != nil {
			return nil, fmt.Errorf("cannot use --mcp-approver: %w; give the path of a program", err)
		}
		f.config.Approve = f.askProgram
	case len(f.config.Confirm) > 0 && (cmd.Name() == "serve" || cmd.Name() == "mcp"):
		return nil, errors.New("a server has no terminal at which to confirm calls: give --mcp-approver")
	case len(f.config.Confirm) > 0:
		turn := make(chan struct{}, 1) // threads may call at once
		f.config.Approve = func(ctx context.Context, call codemode.Call) error {
			select {
			case turn <- struct{}{}:
				defer func() { <-turn }()
				return askPerson(ctx, shared, call)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return codemode.Connect(cmd.Context(), f.config)
}

// askProgram passes on the first line that the program prints, as the reason for a refusal.
func (f *toolFlags) askProgram(ctx context.Context, call codemode.Call) error {
	input, err := json.Marshal(call)
	if err != nil {
		return err
	}
	program := exec.CommandContext(ctx, f.approver)
	program.Stdin, program.WaitDelay = bytes.NewReader(input), time.Second
	said, err := program.Output()
	if err == nil {
		return nil
	}
	reason, _, _ := strings.Cut(strings.TrimSpace(string(said)), "\n")
	return errors.New(cmp.Or(reason, "the operator's program refused it"))
}

func askPerson(ctx context.Context, shared *sharedFlags, call codemode.Call) error {
	if len(call.Arguments) > maxShownArguments {
		return errors.New("its arguments are too long for a person to read")
	}
	ask := shared.askUser
	if ask == nil {
		ask = askAtTerminal
	}
	reply, err := ask(ctx, terminal.Line(fmt.Sprintf("Call %s.%s with %s? [y/N] ", call.Server, call.Tool, call.Arguments)))
	if word := strings.ToLower(strings.TrimSpace(reply)); err != nil {
		return errors.New("the user could not be asked")
	} else if word != "y" && word != "yes" {
		return errors.New("the user declined")
	}
	return nil
}

// askAtTerminal does not use standard input, which may be the code.
func askAtTerminal(ctx context.Context, question string) (string, error) {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = tty.Close() }()
	// A second "y" for the last call must not approve this one.
	for typed := make([]byte, 4096); tty.SetReadDeadline(time.Now().Add(pasteGap)) == nil; {
		if _, err := tty.Read(typed); err != nil {
			break
		}
	}
	_ = tty.SetReadDeadline(time.Time{})
	if _, err := tty.WriteString(question); err != nil {
		return "", err
	}
	return unlessStopped(ctx, func() (string, error) { return bufio.NewReader(tty).ReadString('\n') })
}
