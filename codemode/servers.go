package codemode

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 1 << 20

// Server says how to start or reach an MCP server. It has a Command or a URL.
type Server struct {
	// Command runs on the host, outside any sandbox, in Dir. Of this process's
	// variables it gets only PATH, HOME and their like, besides Env.
	Command string
	Args    []string
	Env     map[string]string
	Dir     string

	// URL is that of a server that speaks Streamable HTTP or, with SSE, the older transport.
	URL     string
	Headers map[string]string
	SSE     bool

	// Only, if it is not nil, offers just the tools whose names match one of its patterns.
	// Except hides those that match one of its own.
	Only, Except []string
}

// entry is a server in a file, with the spellings of the hosts that read such files.
type entry struct {
	Type, Transport                          string
	Command, Cwd                             string
	Args                                     []string
	Env, Headers                             map[string]string
	URL, HTTPURL, ServerURL                  string
	Disabled                                 bool
	Enabled                                  *bool
	IncludeTools, AllowedTools, EnabledTools []string
	ExcludeTools, DisabledTools              []string
}

// ReadServers reads the usual JSON file of MCP hosts, {"mcpServers": {NAME: {...}}}.
// In its values, ${NAME} and ${NAME:-default} stand for this process's variables.
func ReadServers(path string) (map[string]Server, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the MCP servers: %w; check the path", err)
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the MCP servers: %w; check the path", err)
	} else if len(content) > maxFileSize {
		return nil, invalid("%s is over 1 MiB: check that it is the right file", path)
	}
	var top struct{ MCPServers, Servers map[string]entry }
	if err := json.Unmarshal(content, &top); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, invalid("%s is not JSON, near byte %d: remove any comments and trailing commas, and double each backslash", path, syntax.Offset)
		}
		return nil, invalid(`%s does not have the form {"mcpServers": {NAME: {"command": TEXT, "args": [TEXT]}}}: %v`, path, err)
	}
	entries := top.MCPServers
	if entries == nil {
		entries = top.Servers
	}
	servers := map[string]Server{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if each := entries[name]; !each.Disabled && (each.Enabled == nil || *each.Enabled) {
			if servers[name], err = each.server(); err != nil {
				return nil, invalid("the server %q in %s %v", name, path, err)
			}
		}
	}
	if len(servers) == 0 {
		return nil, invalid(`%s names no server that is enabled: write it like {"mcpServers": {NAME: {"command": TEXT}}}`, path)
	}
	return servers, nil
}

var variable = regexp.MustCompile(`\$\{(?:env:)?([^}:]+(?::[^-}][^}]*)?)(:-[^}]*)?\}`)

func (e entry) server() (_ Server, err error) {
	expand := func(text string) string {
		return variable.ReplaceAllStringFunc(text, func(reference string) string {
			parts := variable.FindStringSubmatch(reference)
			if value := os.Getenv(parts[1]); value != "" {
				return value
			} else if parts[2] != "" {
				return parts[2][len(":-"):]
			}
			err = fmt.Errorf("needs the variable %s: set it", parts[1])
			return ""
		})
	}
	for i, argument := range e.Args {
		e.Args[i] = expand(argument)
	}
	for _, values := range []map[string]string{e.Env, e.Headers} {
		for name, value := range values {
			values[name] = expand(value)
		}
	}
	server := Server{
		Command: expand(e.Command), Args: e.Args, Env: e.Env, Dir: expand(e.Cwd),
		URL: expand(cmp.Or(e.URL, e.HTTPURL, e.ServerURL)), Headers: e.Headers, SSE: cmp.Or(e.Type, e.Transport) == "sse",
		Except: slices.Concat(e.ExcludeTools, e.DisabledTools),
	}
	for _, only := range [][]string{e.IncludeTools, e.AllowedTools, e.EnabledTools} {
		if only != nil {
			server.Only = append(append([]string{}, server.Only...), only...)
		}
	}
	return server, err
}
