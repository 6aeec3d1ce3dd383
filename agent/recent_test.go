package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

// smallModel reads at most 5,000 bytes of text.
type smallModel struct {
	*script
	refusals int
}

func (m *smallModel) Generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	size := 0
	for _, message := range request.History {
		size += len(message.Text())
	}
	if size > 5000 {
		m.refusals++
		return agent.Reply{}, agent.ErrTooLong
	}
	return m.script.Generate(ctx, request, stream)
}

func smallTalk(t *testing.T, output int) (*talk, *smallModel) {
	talk, fake := fakeTalk(t)
	fake.On("", cellar.Result{Stdout: strings.Repeat("x", output)})
	model := &smallModel{script: &talk.script}
	talk.Protocol, talk.Model = agent.ProtocolFences, model
	return talk, model
}

var block = says("```python\nmore()\n```")

func TestALongRunKeepsItsQuestionAndLatestResults(t *testing.T) {
	talk, model := smallTalk(t, 1000)
	talk.ask(agent.Prompt("Old question?"), block)
	talk.requests = nil
	equal(t, talk.ask(agent.Prompt("New question?"), slices.Repeat([]agent.Reply{block}, 20)...).Reason, agent.ReasonAnswered)
	for _, request := range talk.requests[1:] {
		var all string
		for i, message := range request.History {
			equal(t, message.Role == agent.RoleUser, i%2 == 0)
			all += message.Text()
		}
		equal(t, strings.Count(all, "New question?"), 1)
		contains(t, request.History[len(request.History)-1].Text(), "xxx")
	}
	opening := talk.lastRequest().History[0].Text()
	equal(t, strings.Contains(opening, "Old question?") || strings.Contains(opening, "xxx"), false)
	equal(t, len(talk.conversation.History), 46)
	if model.refusals == 0 || model.refusals > 10 {
		t.Errorf("the model refused %d requests in 21 turns", model.refusals)
	}

	talk.conversation.History = talk.conversation.History[:2] // a caller's own pruning
	talk.ask(question)
	equal(t, talk.conversation.Skipped, 0)
}

func TestWhatCannotBeShortenedIsAnError(t *testing.T) {
	talk, _ := smallTalk(t, 6000)
	_, err := talk.run(t.Context(), question, block)
	fails(t, err, "attach long text as a file")
	equal(t, []any{errors.Is(err, agent.ErrTooLong), talk.conversation.Skipped}, []any{true, 0})
	equal(t, talk.ask(agent.Prompt("Print less.")).Reason, agent.ReasonAnswered)
}

func TestAQuestionThatIsTooLongSpoilsNoLaterOne(t *testing.T) {
	talk, _ := smallTalk(t, 10)
	talk.ask(question, block)
	long := strings.Repeat("y", 6000)
	for range 2 {
		_, err := talk.run(t.Context(), agent.Prompt(long))
		fails(t, err, "ask again with less")
	}
	equal(t, talk.ask(agent.Prompt("Short?"), block).Reason, agent.ReasonAnswered)
	contains(t, talk.lastRequest().History[0].Text(), "left out", "Short?")
	equal(t, strings.Count(string(must(json.Marshal(talk.conversation))), long), 2)
}

func TestWordOfLostFilesIsNotTakenForTheQuestion(t *testing.T) {
	talk, _ := smallTalk(t, 1000)
	talk.NoProfile = true
	_, err := talk.run(t.Context(), []agent.Part{inline("a.csv", "1"), {Text: "Open question?"}}, block)
	fails(t, err, "the script has ended")
	equal(t, must(talk.Manager.Sandbox(t.Context(), talk.conversation.Key)).Close(), nil)
	talk.ask(nil, slices.Repeat([]agent.Reply{block}, 8)...)
	contains(t, talk.lastRequest().History[0].Text(), "left out", "Open question?")
}
