package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
)

// script is a model that gives its replies in order, and keeps a copy of each request.
type script struct {
	replies  []agent.Reply
	requests []agent.Request
}

func (s *script) Generate(_ context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	s.requests = append(s.requests, viaJSON(request))
	if len(s.replies) == 0 {
		return agent.Reply{}, errors.New("the script has ended")
	}
	reply := viaJSON(s.replies[0])
	s.replies = s.replies[1:]
	stream(agent.Part{Text: reply.Message.Text()})
	return reply, nil
}

func says(text string) agent.Reply {
	return agent.Reply{Message: agent.Message{Parts: []agent.Part{{Text: text}}}}
}

// runs calls run_shell for a source that starts with "$ ", python_exec for "exec ", and otherwise run_python.
func runs(sources ...string) (reply agent.Reply) {
	for _, source := range sources {
		tool, parameter := agent.ToolRunPython, "code"
		if rest, ok := strings.CutPrefix(source, "$ "); ok {
			tool, parameter, source = agent.ToolRunShell, "command", rest
		} else if rest, ok := strings.CutPrefix(source, "exec "); ok {
			tool, source = agent.ToolPythonExec, rest
		}
		arguments := must(json.Marshal(map[string]string{parameter: source}))
		reply.Message.Parts = append(reply.Message.Parts, agent.Part{ToolCall: &agent.ToolCall{Name: tool, Arguments: string(arguments)}})
	}
	return reply
}

// talk is a conversation with a scripted model.
type talk struct {
	*testing.T
	agent.Config
	script
	conversation agent.Conversation
	events       []agent.Event
}

func newTalk(t *testing.T, manager *cellar.Manager) *talk {
	talk := &talk{T: t, Config: agent.Config{Manager: manager, Artifacts: &agent.MemoryStore{}}}
	talk.Model = &talk.script
	return talk
}

// fakeTalk has a sandbox in which code with the word "fail" fails.
func fakeTalk(t *testing.T) (*talk, *cellartest.Fake) {
	fake := &cellartest.Fake{}
	fake.On("fail", cellar.Result{Error: &cellar.Exception{Name: "Failure"}})
	manager := cellar.NewManager(fake, cellar.Config{})
	t.Cleanup(func() { _ = manager.Close() })
	return newTalk(t, manager), fake
}

func (t *talk) run(ctx context.Context, message []agent.Part, replies ...agent.Reply) (*agent.Answer, error) {
	t.replies = replies
	return must(agent.New(t.Config)).Run(ctx, &t.conversation, message, func(event agent.Event) { t.events = append(t.events, event) })
}

// ask has the model give the replies, and then answer.
func (t *talk) ask(message []agent.Part, replies ...agent.Reply) *agent.Answer {
	t.Helper()
	answer, err := t.run(t.Context(), message, append(replies, says("Done."))...)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

var question = agent.Prompt("Go.")

func (t *talk) lastRequest() agent.Request { return t.requests[len(t.requests)-1] }

// results returns all that the tools have said.
func (t *talk) results() (texts []string) {
	for _, message := range t.conversation.History {
		for _, part := range message.Parts {
			if part.ToolResult != nil {
				texts = append(texts, part.ToolResult.Text)
			}
		}
	}
	return texts
}

func (t *talk) artifact(name string, version int) string {
	t.Helper()
	return readArtifact(t.T, t.Artifacts, t.conversation.Key, name, version)
}

func readArtifact(t *testing.T, store agent.ArtifactStore, key, name string, version int) string {
	t.Helper()
	content, err := store.Open(t.Context(), key, name, version)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = content.Close() }()
	return string(must(io.ReadAll(content)))
}

func viaJSON[T any](value T) (copied T) {
	if err := json.Unmarshal(must(json.Marshal(value)), &copied); err != nil {
		panic(err)
	}
	return copied
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.2000q lacks %.100q", text, part)
		}
	}
}

func fails(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}
