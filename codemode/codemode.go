// Package codemode gives sandboxed code the tools of MCP servers, as Python
// functions in the module cellar_tools. The servers and their credentials stay on the host.
//
//	servers, err := codemode.ReadServers("mcp.json")
//	tools, err := codemode.Connect(ctx, codemode.Config{Servers: servers})
//	defer tools.Close()
//	manager := cellar.NewManager(backend, cellar.Config{Spec: cellar.Spec{Functions: []cellar.Function{tools.Function()}}})
package codemode

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/cellar/cellar"
)

const (
	defaultMaxCalls = 1000
	maxServers      = 64
	maxTools        = 5000 // of one server
)

// Config says which tools code may call.
type Config struct {
	// Servers holds up to 64, by name.
	Servers map[string]Server
	// Allow, if it is not empty, hides each tool that matches none of its patterns.
	// A pattern is SERVER.TOOL, in which * stands for any text.
	Allow []string
	// Confirm has the patterns of the tools whose calls Approve must see first.
	Confirm []string
	// Approve refuses a call by returning an error, whose text the code gets.
	// With no Confirm, it sees every call. The cell's time runs on meanwhile.
	Approve func(context.Context, Call) error
	// MaxCalls caps the calls that one cell makes: 1,000.
	MaxCalls int
	// Logger is told why a server cannot be reached. The code is not, as that may quote a credential.
	Logger *slog.Logger
}

// Call is a call of a tool, for [Config.Approve]. Its arguments are untrusted.
type Call struct {
	Server    string          `json:"server"`
	Tool      string          `json:"tool"`
	Arguments json.RawMessage `json:"arguments"`
	// Sandbox, Key and Tenant say whose code is calling.
	Sandbox string `json:"sandbox"`
	Key     string `json:"key,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
}

// Tools is a set of connected servers. All the sandboxes that are given it share
// the same connections, and so any state that a server keeps. It is safe for concurrent use.
type Tools struct {
	config  Config
	servers []*connection // by name
}

// Connect starts or dials each server, within two minutes, and lists its tools.
func Connect(ctx context.Context, config Config) (_ *Tools, err error) {
	config.MaxCalls, config.Logger = cmp.Or(config.MaxCalls, defaultMaxCalls), cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	switch {
	case len(config.Servers) == 0 || len(config.Servers) > maxServers:
		return nil, invalid("there are %d MCP servers: give 1 to %d", len(config.Servers), maxServers)
	case config.MaxCalls < 0:
		return nil, invalid("the cap on tool calls is negative: give 1 or more")
	case len(config.Confirm) > 0 && config.Approve == nil:
		return nil, invalid("some tools need approval, and nobody gives it: set codemode.Config.Approve")
	}
	t := &Tools{config: config}
	taken := map[string]bool{"search": true, "ToolError": true} // the module's own
	for _, name := range slices.Sorted(maps.Keys(config.Servers)) {
		t.servers = append(t.servers, &connection{name: name, python: pythonName(name, taken), server: config.Servers[name], log: config.Logger})
	}
	failures := make([]error, len(t.servers))
	var connecting sync.WaitGroup
	for i, server := range t.servers {
		connecting.Go(func() { failures[i] = server.listTools(ctx) })
	}
	connecting.Wait()
	if err = cmp.Or(failures...); err == nil {
		err = t.applyPatterns()
	}
	if err != nil {
		_ = t.Close()
		return nil, err
	}
	return t, nil
}

// applyPatterns refuses a pattern that matches nothing, since a mistyped one would leave a tool unguarded.
func (t *Tools) applyPatterns() error {
	for _, pattern := range slices.Concat(t.config.Allow, t.config.Confirm) {
		if !slices.ContainsFunc(t.all(), func(each *tool) bool { return each.matches([]string{pattern}) }) {
			return invalid("no tool matches %q: write it as SERVER.TOOL or SERVER.*, with the names that the servers give", pattern)
		}
	}
	for _, server := range t.servers {
		server.tools = slices.DeleteFunc(server.tools, func(each *tool) bool { return len(t.config.Allow) > 0 && !each.matches(t.config.Allow) })
	}
	return nil
}

func (t *Tools) all() (all []*tool) {
	for _, server := range t.servers {
		all = append(all, server.tools...)
	}
	return all
}

// matches takes a tool's name as its server gives it, or as Python has it.
func (t *tool) matches(patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		server := t.server.name
		if strings.Contains(server, ".") && !strings.HasPrefix(pattern, server+".") { // or git.* would take in the server git.live
			server = t.server.python
		}
		return matchesAny([]string{pattern}, server+"."+t.name) || matchesAny([]string{pattern}, t.server.python+"."+t.Name)
	})
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(noSlashes(pattern), noSlashes(name))
		return matched
	})
}

// Close ends the servers that were started, and the connections to the others.
func (t *Tools) Close() error {
	failures := make([]error, len(t.servers))
	var closing sync.WaitGroup
	for i, server := range t.servers {
		closing.Go(func() { failures[i] = server.close() })
	}
	closing.Wait()
	return errors.Join(failures...)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cellar.ErrInvalid, fmt.Sprintf(format, args...))
}
