//go:build !slim

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/server"
)

func init() { register(newAskCommand) }

type askFlags struct {
	config       agent.Config
	model        string
	maxTokens    int
	effort       string
	errorRetries int
	files        []string
	out          string
	conversation string
	confirm      bool
	deny         []string
	json         bool
}

func newAskCommand(shared *sharedFlags) *cobra.Command {
	ask := &askFlags{errorRetries: 2}
	cmd := &cobra.Command{
		Use:   "ask [QUESTION]",
		Short: "Have a model answer a question by running code, or chat with it",
		Long: "Have a model answer QUESTION by writing code, which runs in a sandbox.\n" +
			"With no question, chat: each line of standard input is one.\n\n" +
			"Exits 0 with an answer, 1 when a limit or a failure ended the run, and 2 when it could not start.",
		Example: "  cellar ask 'Plot revenue by region' --model anthropic:claude-sonnet-5-5 --file sales.csv --with pandas --with matplotlib --out out\n" +
			"  OPENAI_BASE_URL=http://localhost:11434/v1 cellar ask --model openai:qwen3 --protocol fences",
		RunE: func(cmd *cobra.Command, args []string) error { return ask.execute(cmd, args, shared) },
	}
	config, flags := &ask.config, cmd.Flags()
	flags.StringVar(&ask.model, "model", "", "`PROVIDER:NAME`, where the provider is anthropic, gemini, vertex or openai")
	flags.StringVar((*string)(&config.Protocol), "protocol", "", "`HOW` the model runs code: tools (default), fences, or builtin, which sends files to Gemini")
	flags.StringArrayVar(&ask.files, "file", nil, "`PATH` of a file to attach")
	flags.StringVar(&ask.out, "out", "", "`DIR` in which to save charts and files (default a new temporary folder)")
	flags.StringVar(&config.Instruction, "instruction", "", "`TEXT` of the system prompt")
	flags.StringVar(&ask.conversation, "conversation", "", "JSON `FILE` to resume the conversation from, and save it to")
	flags.BoolVar(&ask.confirm, "confirm", false, "ask before each piece of code runs")
	flags.StringArrayVar(&ask.deny, "deny", nil, "Python `NAME` to refuse, such as subprocess or os.system; refuses the shell too")
	flags.BoolVar(&config.Stateless, "stateless", false, "run each piece of code in a new sandbox, with the python_exec tool")
	flags.BoolVar(&config.ShowImages, "show-images", false, "let the model see charts and attached images")
	flags.BoolVar(&config.NoProfile, "no-profile", false, "do not send the model a summary and sample of each data file")
	flags.Var(retriesValue(&ask.errorRetries), "error-retries", "tries in a row that the model gets after a failure (default 2)")
	flags.Var(countValue(&config.MaxTurns), "max-turns", "limit on the model's replies to one question (default 30)")
	flags.Var(countValue(&ask.maxTokens), "max-tokens", "limit on the tokens in one reply, with its reasoning")
	flags.StringVar(&ask.effort, "effort", "", "`LEVEL` of the model's reasoning, such as low, medium or high (default the model's own)")
	flags.Var(delimitersValue("delimitersArray", func(pair agent.Delimiters) { config.Fences.Code = append(config.Fences.Code, pair) }),
		"code-delimiters", "`'OPEN CLOSE'` around code with --protocol fences, such as '<code> </code>'")
	flags.Var(delimitersValue("delimiters", func(pair agent.Delimiters) { config.Fences.Result = pair }),
		"result-delimiters", "`'OPEN CLOSE'` around results with --protocol fences")
	flags.BoolVar(&ask.json, "json", false, "print each event as one line of JSON")
	_ = cmd.MarkFlagDirname("out")
	_ = cmd.RegisterFlagCompletionFunc("protocol", cobra.FixedCompletions([]string{"tools", "fences", "builtin"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *askFlags) execute(cmd *cobra.Command, args []string, shared *sharedFlags) (outcome error) {
	question := strings.Join(args, " ")
	if len(args) > 0 && strings.TrimSpace(question) == "" {
		return errors.New("the question is empty: give one, or leave it out to chat")
	}
	config, err := a.agentConfig(cmd.Context())
	if err != nil {
		return err
	}
	chat := &chat{cmd: cmd, input: newLineReader(cmd.InOrStdin())}
	shared.askUser = chat.askUser
	if chat.files, err = a.attachments(cmd.Context(), shared.spec.Limits); err != nil {
		return err
	}
	if chat.savePath, err = conversationFile(a.conversation); err != nil {
		return err
	}
	if chat.conversation, err = loadConversation(chat.savePath); err != nil {
		return err
	}
	store, err := a.store(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	chat.transcript = newTranscript(cmd, store, a.json)
	config.Artifacts = store

	if config.Protocol != agent.ProtocolBuiltin {
		if config.Manager, err = shared.manager(cmd); err != nil {
			return err
		}
		defer saveAndClose(cmd, config.Manager, &outcome)
		defer chat.closeSandbox(config.Manager)
	}
	var policies []agent.Policy
	if len(a.deny) > 0 {
		policies = append(policies, agent.DenyList{Names: a.deny}.Policy(config.Manager))
	}
	if a.confirm {
		policies = append(policies, chat.confirm)
	}
	if len(policies) > 0 {
		config.Policy = agent.Policies(policies...)
	}
	if len(args) == 0 { // a link would end with the command
		config.Link = server.LocalLinks(cmd.Context(), config.Manager)
	}
	if chat.agent, err = agent.New(config); err != nil {
		return err
	}
	if len(args) == 0 {
		return chat.converse(cmd.Context())
	}
	return chat.ask(cmd.Context(), question)
}

// agentConfig checks what it can before any package is installed.
func (a *askFlags) agentConfig(ctx context.Context) (config agent.Config, err error) {
	config = a.config
	config.ErrorRetries = &a.errorRetries
	switch config.Protocol {
	case "", agent.ProtocolTools, agent.ProtocolBuiltin:
		if len(config.Fences.Code) > 0 || config.Fences.Result != (agent.Delimiters{}) {
			return config, errors.New("delimiters belong to the fences protocol: add --protocol fences")
		}
	case agent.ProtocolFences:
		if err := config.Fences.Validate(); err != nil {
			return config, err
		}
	default:
		return config, fmt.Errorf("--protocol cannot be %.40q: give tools, fences or builtin", config.Protocol)
	}
	if config.Protocol == agent.ProtocolBuiltin && (a.confirm || len(a.deny) > 0) {
		return config, errors.New("with --protocol builtin the provider runs the code, so --confirm and --deny cannot see it first: use --protocol tools")
	}
	if err := (agent.DenyList{Names: a.deny}).Validate(); err != nil {
		return config, err
	}
	config.Model, err = newModel(ctx, a.model, a.maxTokens, strings.ToLower(a.effort))
	return config, err
}

// maxPipedFile bounds a --file that is a pipe, which is held in memory as it can be read only once.
const maxPipedFile = 256 << 20

func (a *askFlags) attachments(ctx context.Context, limits cellar.Limits) ([]agent.Part, error) {
	attachments, err := checkAttachments(a.files, limits)
	var parts []agent.Part
	for _, attachment := range attachments {
		file := &agent.File{Name: attachment.name, Path: attachment.path}
		if info, err := os.Stat(file.Path); err == nil && !info.Mode().IsRegular() {
			file.Path = ""
			if file.Content, err = unlessStopped(ctx, func() ([]byte, error) { return readFileUpTo(attachment.path, maxPipedFile) }); err != nil {
				return nil, explainFileError("attach", attachment.path, err)
			}
		}
		parts = append(parts, agent.Part{File: file})
	}
	return parts, err
}

// store tries --out before the model is paid for anything. A temporary folder is made only when it is needed.
func (a *askFlags) store(notes io.Writer) (*agent.DirectoryStore, error) {
	if a.out == "" {
		return &agent.DirectoryStore{Dir: filepath.Join(os.TempDir(), "cellar-"+strings.ToLower(rand.Text()[:12])), Flat: true}, nil
	}
	probe, err := newSaver(a.out, notes)
	if err != nil {
		return nil, err
	}
	probe.close()
	return &agent.DirectoryStore{Dir: a.out, Flat: true}, nil
}
