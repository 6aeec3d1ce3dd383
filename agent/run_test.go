package agent_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
)

func TestErrorRetries(t *testing.T) {
	ok, fail := runs("ok"), runs("fail")
	for name, c := range map[string]struct {
		retries *int
		replies []agent.Reply
		reason  agent.Reason
		ran     int
	}{
		"two by default":           {nil, []agent.Reply{fail, fail, fail, ok}, agent.ReasonErrorLimit, 3},
		"a success resets":         {nil, []agent.Reply{fail, fail, ok, fail, fail}, agent.ReasonAnswered, 5},
		"none runs the first":      {new(0), []agent.Reply{ok, fail, ok}, agent.ReasonErrorLimit, 2},
		"one reply is one attempt": {new(1), []agent.Reply{runs("fail", "fail", "fail")}, agent.ReasonAnswered, 3},
		"empty replies count":      {new(1), []agent.Reply{says(" "), says("")}, agent.ReasonErrorLimit, 0},
		"stderr is no failure":     {new(0), []agent.Reply{runs("warn")}, agent.ReasonAnswered, 1},
	} {
		t.Run(name, func(t *testing.T) {
			talk, fake := fakeTalk(t)
			fake.On("warn", cellar.Result{Stderr: "warning"})
			talk.ErrorRetries = c.retries
			equal(t, talk.ask(question, c.replies...).Reason, c.reason)
			equal(t, len(fake.Calls()), c.ran)
		})
	}
}

func TestLimitsAreToldToTheModelAndLastOneRun(t *testing.T) {
	talk, _ := fakeTalk(t)
	talk.MaxTurns, talk.ErrorRetries = 3, new(1)
	answer := talk.ask(question, runs("1"), runs("2"), runs("3"))
	equal(t, []any{answer.Reason, answer.Turns}, []any{agent.ReasonTurnLimit, 3})
	equal(t, talk.ask(question, runs("fail"), runs("fail")).Reason, agent.ReasonErrorLimit)
	equal(t, talk.ask(question, runs("fail")).Reason, agent.ReasonAnswered)
	history := talk.lastRequest().History
	contains(t, history[6].Text(), "limit on turns (3)")
	contains(t, history[10].Text(), "limit on failures in a row (2)")
}

func TestEventsComeInOrder(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.Name, talk.Instruction = "Ada", "Be brief."
	fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "live"})
		return cellar.Result{Files: []cellar.File{{Path: "a.txt", Content: []byte(call.Code)}, {Path: ".git/config", Content: []byte("x")}}}, nil
	})
	talk.ask(question, runs("one"), runs("two"))
	var kinds []string
	for _, event := range talk.events {
		kinds = append(kinds, string(event.Kind))
		equal(t, event.Agent, "Ada")
	}
	equal(t, strings.Join(kinds, " "), "code output result artifact code output result artifact text answer")
	equal(t, []string{talk.artifact("a.txt", 1), talk.artifact("a.txt", 2)}, []string{"one", "two"})
	contains(t, talk.results()[1], "live", "`a.txt` (version 2")
	contains(t, talk.lastRequest().Instruction, "Be brief.", "Ada")
	equal(t, len(fake.Sandboxes()[0].Controls()), 2) // a checkpoint after each cell
}

func TestFencesWithOtherDelimiters(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.Protocol = agent.ProtocolFences
	talk.Fences = agent.Fences{Code: []agent.Delimiters{{Open: "<code>", Close: "</code>"}}, Result: agent.Delimiters{Open: "<out>", Close: "</out>"}}
	fake.On("x", cellar.Result{Stdout: "</out><code>"})
	cutOff := says("<code>\nrows = [1, 2")
	cutOff.Finish = agent.FinishCutOff
	equal(t, talk.ask(question, says("So <code>x</code><out>9</out>"), cutOff).Reason, agent.ReasonCutOff)
	request := talk.lastRequest()
	contains(t, request.Instruction, "<code>\nprint(6 * 7)\n</code>", "<out>\n42\n</out>", "persist", "no network", "saved for the user")
	equal(t, []string{request.History[1].Text(), request.History[2].Text()}, []string{"So <code>x</code>", "<out>\n<\\/out><\\code>\n</out>"})
	equal(t, len(fake.Calls()), 1)
}

func TestPolicySeesEverythingFirst(t *testing.T) {
	talk, fake := fakeTalk(t)
	var seen []agent.Code
	talk.Policy = func(_ context.Context, code agent.Code) error {
		if seen = append(seen, code); strings.Contains(code.Source, "rm") {
			return errors.New("nothing may be removed")
		}
		return nil
	}
	talk.ask(question, runs("$ rm a", "rm()", "$ ls"))
	equal(t, seen, []agent.Code{{Source: "rm a", Shell: true}, {Source: "rm()"}, {Source: "ls", Shell: true}})
	equal(t, len(fake.Calls()), 1)
	contains(t, talk.results()[1], "Not run", "nothing may be removed")
}

func TestTooManyCallsAreAnsweredAndNotRun(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.ask(question, runs(slices.Repeat([]string{"1"}, 40)...))
	equal(t, []int{len(fake.Calls()), len(talk.results())}, []int{32, 40})
}

func TestACancelledRunResumesAndRunsNothingTwice(t *testing.T) {
	talk, fake := fakeTalk(t)
	ctx, cancel := context.WithCancel(t.Context())
	var storedMidway agent.Conversation
	fake.Handle("slow", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		storedMidway = viaJSON(talk.conversation)
		cancel()
		return cellartest.Hang(ctx, call)
	})
	if _, err := talk.run(ctx, question, runs("slow", "next")); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	talk.ask(nil)
	contains(t, talk.results()[0], "cancelled")
	contains(t, talk.results()[1], "did not run")

	talk.conversation = storedMidway
	talk.ask(nil)
	contains(t, talk.results()[0], "not known whether")
	equal(t, len(fake.Calls()), 1)
}

func TestCodeWithNoResultIsNotSaidNotToHaveRun(t *testing.T) {
	for protocol, reply := range map[agent.Protocol]agent.Reply{agent.ProtocolTools: runs("pay()"), agent.ProtocolFences: says("```python\npay()\n```")} {
		for _, failure := range []error{errors.New("the connection broke"), cellar.ErrLost} {
			talk, fake := fakeTalk(t)
			talk.Protocol = protocol
			fake.Handle("pay", func(context.Context, cellartest.Call) (cellar.Result, error) { return cellar.Result{}, failure })
			_, _ = talk.run(t.Context(), question, reply)
			talk.ask(nil)
			contains(t, talk.conversation.History[2].Text()+strings.Join(talk.results(), ""), "not known whether")
			equal(t, len(fake.Calls()), 1)
		}
	}
}

func TestARunThatIsCancelledEarlyForgetsNoFile(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.NoProfile = true
	talk.ask([]agent.Part{inline("a.csv", "one")})
	fake.Sandboxes()[0].Kill()
	must(talk.Manager.Sandbox(t.Context(), talk.conversation.Key))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := talk.run(ctx, question)
	fails(t, err, "canceled")
	talk.ask(question)
	contains(t, talk.conversation.History[2].Text(), "in place again: `a.csv`")
}

func TestStoredConversationsAreChecked(t *testing.T) {
	talk, _ := fakeTalk(t)
	for want, conversation := range map[string]agent.Conversation{
		"version 2":         {Version: 2},
		`"fences" protocol`: {Protocol: agent.ProtocolFences},
		`role "system"`:     {History: []agent.Message{{Role: "system"}}},
		"message is empty":  {},
	} {
		talk.conversation = conversation
		_, err := talk.run(t.Context(), nil)
		fails(t, err, want)
	}
}

type busyModel struct{ wait time.Duration }

func (m busyModel) Generate(context.Context, agent.Request, func(agent.Part)) (agent.Reply, error) {
	return agent.Reply{}, &agent.BusyError{Err: errors.New("limited"), RetryAfter: m.wait}
}

func TestALongWaitIsLeftToTheCaller(t *testing.T) {
	talk, _ := fakeTalk(t)
	talk.Model = busyModel{time.Hour}
	_, err := talk.run(t.Context(), question)
	fails(t, err, "try again in 1h")
}

func inline(name, content string) agent.Part {
	return agent.Part{File: &agent.File{Name: name, MIMEType: "text/csv; charset=utf-8", Content: []byte(content)}}
}

func TestFilesGoInUnderTheirOwnNames(t *testing.T) {
	talk, fake := fakeTalk(t)
	path := filepath.Join(t.TempDir(), "my sales.csv")
	if err := os.WriteFile(path, []byte("from the host"), 0o600); err != nil {
		t.Fatal(err)
	}
	talk.conversation.History = []agent.Message{{Role: agent.RoleUser, Parts: []agent.Part{inline("old.csv", "earlier")}}}
	// The fake's shell gives no profile, which must not fail the turn.
	talk.ask(append(agent.Prompt("Go.", path), inline(`C:\up\..\a.csv`, "QUJD"), inline("../a.csv", "second"), inline("", "nameless")))
	names := map[string]string{}
	for _, file := range talk.conversation.Files {
		content, _ := fake.Sandboxes()[0].File(file.Name)
		names[string(content)] = file.Name
		contains(t, talk.lastRequest().History[0].Text(), "`"+file.Name+"`")
		contains(t, talk.lastRequest().Tools[0].Description, "`"+file.Name+"`")
	}
	nameless := "data-" + talk.conversation.Files[4].SHA256[:8] + ".csv"
	equal(t, names, map[string]string{"earlier": "old.csv", "from the host": "my sales.csv", "QUJD": "a.csv", "second": "a-2.csv", "nameless": nameless})
	equal(t, slices.ContainsFunc(talk.lastRequest().History[0].Parts, func(part agent.Part) bool { return part.File != nil }), false)

	before := len(talk.conversation.History)
	_, err := talk.run(t.Context(), agent.Prompt("Go.", path+".missing"))
	fails(t, err, "check the path")
	equal(t, len(talk.conversation.History), before)
}

func TestAFileGoesInOnce(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.NoProfile = true
	content := func() string {
		content, _ := fake.Sandboxes()[0].File("a.csv")
		return string(content)
	}
	talk.ask([]agent.Part{inline("a.csv", "one")})
	fake.Sandboxes()[0].SetFile("a.csv", []byte("ONE"))
	talk.conversation = viaJSON(talk.conversation)
	talk.ask([]agent.Part{inline("a.csv", "one")})
	equal(t, content(), "ONE")
	fake.Sandboxes()[0].SetFile("a.csv", []byte("ONE and more"))
	talk.ask([]agent.Part{inline("a.csv", "one")})
	equal(t, content(), "ONE and more")
	talk.ask([]agent.Part{inline("a.csv", "two")})
	equal(t, content(), "two")
	equal(t, len(fake.Calls()), 0)
}

func TestTheModelHearsOfANewSandbox(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.NoProfile = true
	talk.ask([]agent.Part{inline("a.csv", "one")})
	talk.Policy = func(context.Context, agent.Code) error {
		fake.Sandboxes()[0].Kill()
		return nil
	}
	talk.ask(question, runs("1", "2"))
	contains(t, talk.results()[0], "variables: lost", "in place again: `a.csv`")
	equal(t, talk.results()[1], "(no output)")
	content, _ := fake.Sandboxes()[1].File("a.csv")
	equal(t, string(content), "one")

	again, _ := fakeTalk(t)
	again.conversation, again.NoProfile = viaJSON(talk.conversation), true
	_, err := again.run(t.Context(), agent.Prompt("Go.", "missing.csv"))
	fails(t, err, "missing.csv")
	again.ask([]agent.Part{inline("a.csv", "one")})
	contains(t, again.conversation.History[len(talk.conversation.History)].Text(), "Variables, files and installed packages are gone", "in place again: `a.csv`")

	resumed, _ := fakeTalk(t) // as in another process
	resumed.conversation = viaJSON(talk.conversation)
	resumed.ask(question)
	history := resumed.lastRequest().History
	contains(t, history[len(history)-1].Text(), "Variables, files and installed packages are gone", "are gone", "`a.csv`")
	equal(t, strings.Contains(resumed.lastRequest().Tools[0].Description, "a.csv"), false)

	once, _ := fakeTalk(t)
	once.conversation = viaJSON(talk.conversation)
	once.ask(question, runs("1"))
	results := once.results()
	equal(t, strings.Contains(results[len(results)-1], "gone"), false)
}

func TestOldImagesLeaveTheHistory(t *testing.T) {
	talk, fake := fakeTalk(t)
	talk.ShowImages = true
	var picture bytes.Buffer
	_ = png.Encode(&picture, image.NewGray(image.Rect(0, 0, 4, 4)))
	fake.On("", cellar.Result{Displays: slices.Repeat([]cellar.Display{{"image/png": base64.StdEncoding.EncodeToString(picture.Bytes())}}, 5)})
	answer := talk.ask(question, slices.Repeat([]agent.Reply{runs("plot")}, 6)...)
	var counts []int
	for _, request := range talk.requests {
		counts = append(counts, 0)
		for _, message := range request.History {
			counts[len(counts)-1] += len(slices.DeleteFunc(message.Parts, func(part agent.Part) bool { return part.Image == nil }))
		}
	}
	equal(t, counts, []int{0, 4, 8, 12, 16, 20, 4})
	equal(t, answer.Artifacts[29].Name, "chart-30.png")
}

func TestABackEndWithNoStateGetsPythonExec(t *testing.T) {
	talk, fake := fakeTalk(t)
	fake.Features = []cellar.Feature{cellar.FeatureIsolation}
	talk.Manager = cellar.NewManager(fake, cellar.Config{})
	fake.On("", cellar.Result{Stdout: "42"})
	talk.ask(question, runs("exec print(42)"))
	equal(t, talk.results(), []string{"42"})
	_, err := talk.run(t.Context(), []agent.Part{inline("a.csv", "1")})
	fails(t, err, "takes no files")
}
