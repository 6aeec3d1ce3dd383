package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

const requestsMemory = 1536 * mib

var requestsSection = section{
	name:     "requests",
	limit:    30 * time.Minute,
	needs:    func(*soak) room { return room{memory: requestsMemory + 512*mib, processes: 100, descriptors: 200} },
	flags:    func(*soak) []string { return []string{"--preload="} },
	confines: func(*soak) confines { return confines{memory: requestsMemory} },
	run:      runRequests,
}

// probe is a request, with a hole in its body.
type probe struct {
	method, path, before, after string
	headers                     []string
}

// probes has each route of the OpenAPI document with each of its fields that holds others, and then the other protocols'.
func probes(ctx context.Context, c *client, in *sandbox) (all []probe, _ error) {
	type schema struct {
		Ref        string `json:"$ref"`
		Properties map[string]struct{ Type any }
	}
	var document struct {
		Paths map[string]map[string]struct {
			RequestBody struct {
				Content map[string]struct{ Schema schema }
			}
		}
		Components struct{ Schemas map[string]schema }
	}
	if err := c.call(ctx, "GET", "/openapi.json", nil, &document); err != nil {
		return nil, err
	}
	for _, path := range slices.Sorted(maps.Keys(document.Paths)) {
		filled := regexp.MustCompile(`{\w+}`).ReplaceAllString(strings.Replace(path, "{id}", in.ID, 1), "1")
		for method, operation := range document.Paths[path] {
			body := operation.RequestBody.Content["application/json"].Schema
			fields := []string{"unknown"}
			for name, field := range document.Components.Schemas[strings.TrimPrefix(body.Ref, "#/components/schemas/")].Properties {
				if kind := fmt.Sprint(field.Type); !strings.Contains(kind, "string") && kind != "number" && kind != "boolean" {
					fields = append(fields, name)
				}
			}
			for _, field := range fields {
				all = append(all, probe{method: strings.ToUpper(method), path: filled, before: `{"` + field + `":`, after: "}"})
			}
		}
	}
	mcp := []string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Mcp-Protocol-Version", "2026-07-28"}
	return append(all,
		probe{"POST", "/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_python","arguments":{"code":`, "}}}", mcp},
		probe{"POST", "/sandboxes", `{"templateID":"base","network":`, "}", []string{"X-API-Key", c.token}},
		probe{"POST", "/run_code", `{"code":"1","fetch_files":`, "}", nil},
		probe{"POST", "/v1/sandboxes", `{"functions":[{"name":"f","schema":{"anyOf":`, "}}]}", nil},
	), nil
}

func runRequests(ctx context.Context, s *soak, server *server) error {
	client := server.client()
	witness, err := client.create(ctx, object{})
	if err != nil {
		return err
	}
	growth, err := server.watchGrowth()
	all, listErr := probes(ctx, client, witness)
	if err = errors.Join(err, listErr, witness.expect(ctx, "kept = 7\nkept", 7)); err != nil {
		return err
	}
	// The smallest is as much as the bounds on values let through, which costs the most for its size.
	usual := s.scaled(24_000_000, 320_000)
	for _, size := range []int{140_000, usual, s.scaled(240_000_000, 2*usual)} {
		for name, value := range map[string]string{
			"empty objects": "[" + strings.Repeat("{},", size/3) + "{}]",
			"nested lists":  strings.Repeat("[", size/2) + strings.Repeat("]", size/2),
		} {
			s.none(fmt.Sprintf("of %d requests with %d bytes of %s, got no answer, or 500", len(all), size, name), share(ctx, 4, 0, len(all), func(n int) error {
				t := all[n]
				if t.method == "DELETE" || strings.HasSuffix(t.path, "/reset") || strings.HasSuffix(t.path, "/restart") {
					t.path = strings.Replace(t.path, witness.ID, "another", 1)
				}
				return t.try(ctx, client, value)
			}))
		}
	}
	s.atMost("the server's peak above its idle size, MiB", growth(), 512)
	var after faults
	after.add(witness.expect(ctx, "kept", 7))
	s.none("a sandbox beside them has lost its variables", after.list)
	return nil
}

func (t probe) try(ctx context.Context, c *client, value string) error {
	body := io.MultiReader(strings.NewReader(t.before), strings.NewReader(value), strings.NewReader(t.after))
	response, err := c.send(ctx, t.method, t.path, body, t.headers...)
	if err == nil {
		err = receive(response, nil)
	}
	if refusal, ok := errors.AsType[*problem](err); err == nil || ok && refusal.Status != 500 {
		return nil
	} else if !ok && c.call(ctx, "GET", "/healthz", nil, nil) == nil {
		return nil // it hung up on a body that it had refused, and the refusal was lost with it
	}
	return fmt.Errorf("%s %s %s: %w", t.method, t.path, t.before, err)
}
