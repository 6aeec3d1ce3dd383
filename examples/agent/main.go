// Command agent has a model answer a question about a CSV file, and saves its
// chart in the folder out. Set ANTHROPIC_API_KEY, and run it from the top of the repository:
//
//	go run ./examples/agent
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/anthropic"
	"github.com/cellar/cellar/backend/auto"
)

func main() {
	if err := ask(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ask(ctx context.Context) error {
	model, err := anthropic.New("claude-sonnet-5-5", anthropic.Config{})
	if err != nil {
		return err
	}
	backend, err := auto.New(ctx, auto.Config{Packages: []string{"pandas", "matplotlib"}, Progress: os.Stderr})
	if err != nil {
		return err
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()

	analyst, err := agent.New(agent.Config{
		Instruction: "You are a data analyst. Answer in a few sentences.",
		Model:       model,
		Manager:     manager,
		Artifacts:   &agent.DirectoryStore{Dir: "out", Flat: true},
	})
	if err != nil {
		return err
	}
	var conversation agent.Conversation // store it as JSON to go on later
	question := agent.Prompt("Which region sold the most? Plot revenue by region.", "examples/sales.csv")
	answer, err := analyst.Run(ctx, &conversation, question, func(event agent.Event) {
		// What a model writes is untrusted: %q keeps control characters from the terminal.
		switch event.Kind {
		case agent.EventCode:
			fmt.Printf("running %q\n", event.Code.Source)
		case agent.EventArtifact:
			fmt.Printf("saved %q in out\n", event.Artifact.Name)
		}
	})
	if err != nil {
		return err
	}
	fmt.Printf("%s: %q\n", answer.Reason, answer.Text)
	return nil
}
