package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cellar/cellar"
)

func init() { register(newRunCommand) }

type runFlags struct {
	// code holds each -c, by the number of arguments before it.
	code      map[int][]string
	json      bool
	keepGoing bool
	files     []string
	out       string
	key       string
	snapshot  string
	language  string
	forwards  forwards
}

func newRunCommand(shared *sharedFlags) *cobra.Command {
	run := &runFlags{code: map[int][]string{}}
	cmd := &cobra.Command{
		Use:   "run [FILE | - | -c CODE]...",
		Short: "Run cells in one sandbox, or open a prompt",
		Long: "Run each FILE, standard input (-) and -c CODE as a cell, in order, in one sandbox.\n" +
			"With no cell, open a prompt at a terminal, and otherwise run standard input.\n\n" +
			"Exits 0 when every cell is ok, 1 when one is not, and 2 when nothing could be run.",
		Example: "  cellar run -c 'x = 6' -c 'x * 7'\n  cellar run analyse.py --with pandas --file sales.csv --out out",
		RunE:    func(cmd *cobra.Command, args []string) error { return run.execute(cmd, args, shared) },
	}
	flags := cmd.Flags()
	flags.VarP(flagValue{"CODE", func(code string) error {
		run.code[flags.NArg()] = append(run.code[flags.NArg()], code)
		return nil
	}}, "code", "c", "a cell to run")
	flags.StringVar(&run.language, "language", "python", "`NAME` of the cells' language: python, javascript, typescript, bash or r")
	flags.BoolVar(&run.json, "json", false, "print each result as one line of JSON")
	flags.BoolVar(&run.keepGoing, "keep-going", false, "run the remaining cells after one fails")
	flags.StringArrayVar(&run.files, "file", nil, "`PATH` of a file to copy into the workspace")
	flags.StringVar(&run.out, "out", "", "`DIR` in which to save new and changed files, and charts")
	flags.StringVar(&run.key, "key", "", "`NAME` of a sandbox to keep under --state-dir, or of a lasting workspace under --workspace-dir")
	flags.StringVar(&run.snapshot, "snapshot", "", "`NAME` or id of a snapshot that a new sandbox starts from")
	run.forwards.addFlag(cmd)
	_ = cmd.MarkFlagDirname("out")
	return cmd
}

func (r *runFlags) execute(cmd *cobra.Command, args []string, shared *sharedFlags) (outcome error) {
	if err := checkKey(r.key, r.snapshot, shared); err != nil {
		return err
	}
	language, err := cellar.ParseLanguage(r.language)
	if err != nil {
		return err
	}
	attachments, err := checkAttachments(r.files, shared.spec.Limits)
	if err != nil {
		return err
	}
	stdin, _ := cmd.InOrStdin().(*os.File)
	prompting := len(args)+len(r.code) == 0 && stdin != nil && term.IsTerminal(int(stdin.Fd()))
	var cells []cell
	if !prompting {
		if cells, err = r.readCells(cmd, args); err != nil {
			return err
		}
	}
	var pythonCells []cell
	if language == cellar.Python {
		pythonCells = cells
	}
	headers, err := readHeaders(pythonCells)
	if err != nil {
		return err
	}
	config := shared.briefBackendConfig(cmd.ErrOrStderr())
	config.Packages = append(config.Packages, headers.packages...)
	if shared.preload == nil {
		config.CachedImports = likelyImports(pythonCells)
	}
	if err := headers.checkHost(cmd.Context(), config); err != nil {
		return err
	}
	saver, err := newSaver(r.out, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer saver.close()
	manager, err := openManager(cmd, config, shared.managerConfig())
	if err != nil {
		return headers.explain(err)
	}
	defer exitIfStuck(cmd.Context(), func() { _ = manager.Close() })()
	defer saveAndClose(cmd, manager, &outcome)

	session := &session{
		cmd: cmd, manager: manager, key: cmp.Or(r.key, rand.Text()), lasting: shared.workspaceDir != "",
		kept: r.key != "" && shared.keepsSandboxes(), snapshot: r.snapshot, language: language,
		attachments: attachments, json: r.json, saver: saver,
		// More than one cell, or a prompt, needs state, and is refused by name where there is none.
		stateless: len(cells) == 1 && !manager.Capabilities().Has(cellar.FeatureState),
	}
	defer session.close()
	if err := session.open(cmd.Context()); err != nil {
		return err
	}
	if err := headers.checkSandbox(cmd.Context(), session.sandbox); err != nil {
		return err
	}
	forwarding, stopForwarding := context.WithCancel(cmd.Context())
	defer stopForwarding()
	if err := r.forwards.open(forwarding, cmd, manager, session.key); err != nil {
		return err
	}
	if prompting {
		return session.prompt(cmd.Context(), stdin)
	}
	if err := r.runCells(cmd.Context(), session, cells); err != nil || len(r.forwards) == 0 {
		return err
	}
	_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "cellar: forwarding until Ctrl-C")
	return keepUntilDone(forwarding, session.sandbox)
}

func checkKey(key, snapshot string, shared *sharedFlags) error {
	switch keeps := shared.keepsSandboxes(); {
	case key != "" && shared.workspaceDir == "" && !keeps:
		return errors.New("--key needs a place: give --state-dir to keep the sandbox, or both --workspace-dir and --key to keep its files, or unset CELLAR_KEY")
	case key == "" && shared.workspaceDir != "":
		return errors.New("a lasting workspace needs both --workspace-dir and --key: give the other one too, or unset CELLAR_KEY and CELLAR_WORKSPACE_DIR")
	case snapshot != "" && !keeps:
		return errors.New("--snapshot needs the place where that is kept: give --state-dir")
	case key == "" && snapshot == "": // nothing could find it again
		shared.stateDir = ""
	}
	return nil
}

// readCells reads every cell, in the command line's order.
func (r *runFlags) readCells(cmd *cobra.Command, args []string) ([]cell, error) {
	implied := len(args)+len(r.code) == 0
	if implied {
		args = []string{"-"}
	}
	var cells []cell
	readStdin := false
	for position := 0; ; position++ {
		for _, code := range r.code[position] {
			if !utf8.ValidString(code) {
				return nil, errors.New("cannot run -c: the code is not valid UTF-8; set the terminal to it, or use a file")
			}
			if err := checkCellSize(code); err != nil {
				return nil, fmt.Errorf("cannot run -c: %w", err)
			}
			cells = append(cells, cell{"-c", code})
		}
		if position == len(args) {
			return cells, nil
		}
		if args[position] == "-" && readStdin {
			return nil, errors.New("standard input can be read only once: give - once")
		}
		readStdin = readStdin || args[position] == "-"
		cell, err := readCell(cmd.Context(), args[position], cmd.InOrStdin())
		if errors.Is(err, errNoFile) && len(cells) > 0 && filepath.Ext(args[position]) != ".py" {
			return nil, fmt.Errorf("%w: each argument is a cell to run, so pass values with --env", err)
		} else if err != nil {
			return nil, err
		}
		if implied && strings.TrimSpace(cell.code) == "" {
			return nil, errors.New("there is no code to run: give a FILE or -c CODE, or pipe code in")
		}
		cells = append(cells, cell)
	}
}

func (r *runFlags) runCells(ctx context.Context, session *session, cells []cell) error {
	var outcome error
	for i, cell := range cells {
		ok, err := session.run(ctx, cell.code, i < len(cells)-1)
		if err != nil && session.ran == 0 {
			return err
		}
		if errors.Is(err, syscall.EPIPE) { // as in `| head`, which is no news
			return exitFailed
		} else if err != nil {
			printError(session.cmd.ErrOrStderr(), err)
			return exitFailed
		}
		if !ok {
			outcome = exitFailed
			if !r.keepGoing || ctx.Err() != nil {
				break
			}
		}
	}
	return outcome
}
