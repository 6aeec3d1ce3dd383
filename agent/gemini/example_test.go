package gemini_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/gemini"
)

// The key comes from GEMINI_API_KEY. An agent takes the model as [agent.Config.Model].
func ExampleNew() {
	model, err := gemini.New(context.Background(), "gemini-flash-latest", gemini.Config{})
	if err != nil {
		log.Fatal(err)
	}
	request := agent.Request{History: []agent.Message{{Role: agent.RoleUser, Parts: agent.Prompt("Hello.")}}}
	if _, err := model.Generate(context.Background(), request, func(part agent.Part) { fmt.Print(part.Text) }); err != nil {
		log.Fatal(err)
	}
}
