package openai_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/openai"
)

// A server of your own needs no key. An agent takes the model as [agent.Config.Model].
func ExampleNew() {
	model, err := openai.New("qwen3", openai.Config{BaseURL: "http://localhost:11434/v1"})
	if err != nil {
		log.Fatal(err)
	}
	request := agent.Request{History: []agent.Message{{Role: agent.RoleUser, Parts: agent.Prompt("Hello.")}}}
	if _, err := model.Generate(context.Background(), request, func(part agent.Part) { fmt.Print(part.Text) }); err != nil {
		log.Fatal(err)
	}
}
