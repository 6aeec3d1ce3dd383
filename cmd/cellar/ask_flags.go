//go:build !slim

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/anthropic"
	"github.com/cellar/cellar/agent/gemini"
	"github.com/cellar/cellar/agent/openai"
)

const providerNames = "anthropic, gemini, vertex or openai (which also reaches Ollama, vLLM and llama.cpp at OPENAI_BASE_URL)"

// newModel reads --model. A model's own name may have colons, as Ollama's do.
func newModel(ctx context.Context, flag string, maxTokens int, effort string) (agent.Model, error) {
	if flag == "" {
		return nil, errors.New("no model is named: give --model PROVIDER:NAME or set CELLAR_MODEL; the provider is " + providerNames)
	}
	provider, name, _ := strings.Cut(flag, ":")
	if name = strings.TrimSpace(name); name != "" {
		switch provider = strings.ToLower(provider); provider {
		case "anthropic":
			return anthropic.New(name, anthropic.Config{MaxTokens: maxTokens, Effort: effort})
		case "gemini", "vertex":
			return gemini.New(ctx, name, gemini.Config{Vertex: provider == "vertex", MaxTokens: maxTokens, Effort: effort})
		case "openai", "openai-responses", "openai-chat":
			_, api, _ := strings.Cut(provider, "-")
			return openai.New(name, openai.Config{MaxTokens: maxTokens, Effort: effort, API: openai.API(api)})
		}
	}
	return nil, fmt.Errorf("--model cannot be %.80q: give PROVIDER:NAME, where the provider is %s", flag, providerNames)
}

func retriesValue(target *int) flagValue {
	return flagValue{"N", func(text string) (err error) {
		if *target, err = strconv.Atoi(text); err != nil || *target < 0 {
			return errors.New("give a whole number, 0 or more")
		}
		return nil
	}}
}

func delimitersValue(kind string, set func(agent.Delimiters)) flagValue {
	return flagValue{kind, func(text string) error {
		pair := strings.Fields(text)
		if len(pair) != 2 {
			return errors.New("give the opener and the closer with a space between, such as '<code> </code>'")
		}
		set(agent.Delimiters{Open: pair[0], Close: pair[1]})
		return nil
	}}
}
