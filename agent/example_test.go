package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
)

// calculator is a model that runs 6 * 7, and answers with the result.
type calculator struct{}

func (calculator) Generate(_ context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	part := agent.Part{ToolCall: &agent.ToolCall{Name: agent.ToolRunPython, Arguments: `{"code": "6 * 7"}`}}
	if result := request.History[len(request.History)-1].Parts[0].ToolResult; result != nil {
		part = agent.Part{Text: "It is " + result.Text + "."}
		stream(part)
	}
	return agent.Reply{Message: agent.Message{Parts: []agent.Part{part}}}, nil
}

// exampleManager stands in for one over a real back end, such as package auto gives.
func exampleManager() *cellar.Manager {
	fake := &cellartest.Fake{}
	fake.On("6 * 7", cellar.Result{Text: "42"})
	return cellar.NewManager(fake, cellar.Config{})
}

func ExampleAgent_Run() {
	manager := exampleManager()
	defer func() { _ = manager.Close() }()
	analyst, err := agent.New(agent.Config{Model: calculator{}, Manager: manager})
	if err != nil {
		log.Fatal(err)
	}
	var conversation agent.Conversation
	answer, err := analyst.Run(context.Background(), &conversation, agent.Prompt("What is six times seven?"), func(event agent.Event) {
		if event.Kind == agent.EventCode {
			fmt.Printf("running %q\n", event.Code.Source)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer.Reason, answer.Text)
	// Output:
	// running "6 * 7"
	// answered It is 42.
}

// A web application keeps the JSON between requests.
func ExampleConversation() {
	manager := exampleManager()
	defer func() { _ = manager.Close() }()
	analyst, err := agent.New(agent.Config{Model: calculator{}, Manager: manager})
	if err != nil {
		log.Fatal(err)
	}
	stored := []byte(`{"key": "chat-1"}`)
	for _, question := range []string{"What is six times seven?", "Are you sure?"} {
		var conversation agent.Conversation
		if err := json.Unmarshal(stored, &conversation); err != nil {
			log.Fatal(err)
		}
		if _, err := analyst.Run(context.Background(), &conversation, agent.Prompt(question), nil); err != nil {
			log.Fatal(err)
		}
		if stored, err = json.Marshal(conversation); err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(conversation.History), "messages")
	}
	// Output:
	// 4 messages
	// 8 messages
}

// A loop of your own gives the model the tools, and carries out its calls.
func ExampleFacts_Tools() {
	ctx, manager := context.Background(), exampleManager()
	defer func() { _ = manager.Close() }()
	sandbox, err := manager.Sandbox(ctx, "chat-1")
	if err != nil {
		log.Fatal(err)
	}
	tool := agent.SandboxFacts(ctx, manager, sandbox).Tools()[0]

	code, err := agent.ToolCall{Name: tool.Name, Arguments: `{"code": "6 * 7"}`}.Code()
	if err != nil {
		log.Fatal(err)
	}
	result, err := sandbox.Run(ctx, code.Source)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tool.Name, agent.FormatResult(result))
	// Output: run_python 42
}

func ExampleFences() {
	fences := agent.Fences{
		Code:   []agent.Delimiters{{Open: "<code>", Close: "</code>"}},
		Result: agent.Delimiters{Open: "<out>", Close: "</out>"},
	}
	block, _ := fences.Extract("Let me see. <code>6 * 7</code> It is 41.", false)
	fmt.Println(block.Code)
	fmt.Println(block.Kept)
	fmt.Println(fences.Wrap("42"))
	// Output:
	// 6 * 7
	// Let me see. <code>6 * 7</code>
	// <out>
	// 42
	// </out>
}
