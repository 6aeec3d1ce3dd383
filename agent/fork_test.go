package agent_test

import (
	"context"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
)

func TestAForkGoesOnFromItsOwnCopyOfTheSandbox(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	talk, fake := fakeTalk(t)
	fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		log, _ := call.Sandbox.File("log")
		call.Sandbox.SetFile("log", append(log, call.Code...))
		return cellar.Result{Stdout: "<" + string(log) + call.Code + ">"}, nil
	})
	last := func(code string) string {
		talk.ask(agent.Prompt("go"), runs(code))
		results := talk.results()
		return results[len(results)-1]
	}
	last("a")
	before := must(talk.conversation.Fork(t.Context(), talk.Manager))
	contains(t, last("b"), "<ab>")
	for _, code := range []string{"c", "d"} {
		talk.conversation = *viaJSON(must(before.Fork(t.Context(), talk.Manager)))
		equal(t, last(code), "<a"+code+">")
	}
	equal(t, talk.Manager.DeleteSnapshot(t.Context(), before.Snapshot), error(nil))
	talk.conversation = *before
	contains(t, last("e"), "<e>")
	contains(t, talk.conversation.History[len(talk.conversation.History)-4].Text(), "new sandbox")
}
