package codemode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar/internal/text/terminal"
)

// connectTimeout leaves time for npx or uvx to install a server.
const connectTimeout = 2 * time.Minute

// transportCodes are those of the SDK's own errors, which no server has sent.
var transportCodes = []int64{-32003, -32004, -32005}

// inherited names the variables that a server gets unasked. Some have a tool that returns them all.
var inherited = strings.Fields(`PATH HOME USER LOGNAME SHELL TERM LANG TMPDIR
	APPDATA LOCALAPPDATA USERPROFILE SYSTEMROOT SYSTEMDRIVE PATHEXT PROGRAMFILES TEMP`)

// connection is one server, which is started or dialled again after it has ended.
type connection struct {
	name, python string
	server       Server
	log          *slog.Logger
	tools        []*tool
	stderr       tail

	mu      sync.Mutex
	session *mcp.ClientSession
	closed  bool
}

func (c *connection) transport() (mcp.Transport, error) {
	server := &c.server
	if (server.Command == "") == (server.URL == "") {
		return nil, errors.New("it needs a command or a URL: give one of them")
	} else if server.Command != "" {
		command := exec.Command(server.Command, server.Args...)
		command.Dir, command.Stderr, command.Env, command.WaitDelay = server.Dir, &c.stderr, []string{}, time.Second
		for _, name := range inherited {
			if value, ok := os.LookupEnv(name); ok {
				command.Env = append(command.Env, name+"="+value)
			}
		}
		for name, value := range server.Env {
			command.Env = append(command.Env, name+"="+value)
		}
		keepFromTerminal(command)
		return &mcp.CommandTransport{Command: command, TerminateDuration: 2 * time.Second}, nil
	}
	address, err := url.Parse(server.URL)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("its URL is malformed: write it like https://example.com/mcp")
	}
	client := &http.Client{Transport: withHeaders{address, server.Headers}}
	if server.SSE {
		return &mcp.SSEClientTransport{Endpoint: server.URL, HTTPClient: client}, nil
	}
	return &mcp.StreamableClientTransport{Endpoint: server.URL, HTTPClient: client, DisableStandaloneSSE: true}, nil
}

// withHeaders sends them to the server alone, and not to where it redirects.
type withHeaders struct {
	server  *url.URL
	headers map[string]string
}

func (w withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme == w.server.Scheme && request.URL.Host == w.server.Host {
		request = request.Clone(request.Context())
		for name, value := range w.headers {
			request.Header.Set(name, value)
		}
	}
	return http.DefaultTransport.RoundTrip(request)
}

func (c *connection) connect(ctx context.Context) (*mcp.ClientSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("it has been closed")
	} else if c.session != nil {
		return c.session, nil
	}
	transport, err := c.transport()
	if err != nil {
		return nil, err
	}
	// The older transport's stream lasts only as long as the context that made it.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, end)()
	client := mcp.NewClient(&mcp.Implementation{Name: "cellar", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	session, err := client.Connect(life, transport, nil)
	if err != nil {
		end()
		return nil, errors.Join(ctx.Err(), err)
	}
	c.session = session
	go func() {
		defer end()
		_ = session.Wait()
		c.forget(session)
	}()
	return session, nil
}

func (c *connection) forget(session *mcp.ClientSession) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session == session {
		c.session = nil
	}
}

// explain is for the operator. It leaves out the URL, which may hold a key.
func (c *connection) explain(err error) error {
	text := err.Error()
	if address, _ := url.Parse(c.server.URL); address != nil && address.Host != "" {
		text = strings.NewReplacer(c.server.URL, address.Host, address.RequestURI()+`"`, `"`).Replace(text)
	}
	if said := c.stderr.String(); said != "" {
		text += "; it said: " + said
	}
	return fmt.Errorf("cannot use the MCP server %q: %s; check its entry, or disable it", c.name, terminal.Line(text))
}

func (c *connection) listTools(ctx context.Context) error {
	session, err := c.connect(ctx)
	if err != nil {
		return c.explain(err)
	} else if offered := session.InitializeResult().Capabilities; offered != nil && offered.Tools == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	taken, listed := map[string]bool{}, 0
	for given, err := range session.Tools(ctx, nil) {
		if listed++; listed > maxTools {
			err = fmt.Errorf("it has over %d tools", maxTools)
		}
		if err != nil {
			return c.explain(err)
		}
		if (c.server.Only == nil || matchesAny(c.server.Only, given.Name)) && !matchesAny(c.server.Except, given.Name) {
			c.tools = append(c.tools, newTool(c, given, taken))
		}
	}
	return nil
}

// call returns an error that is fit for the sandbox's eyes. It never tries twice, since the tool may have run.
func (c *connection) call(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	session, err := c.connect(ctx)
	if err != nil {
		c.log.Warn(c.explain(err).Error())
		return nil, errors.New("its server cannot be reached, so it did not run")
	}
	result, err := session.CallTool(ctx, params)
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && !slices.Contains(transportCodes, refusal.Code) {
		return nil, errors.New(refusal.Message)
	} else if err != nil && ctx.Err() == nil {
		c.log.Warn(c.explain(err).Error())
		c.forget(session)
		go func() { _ = session.Close() }()
		return nil, errors.New("the connection to its server broke, and it may have run: the next call connects again")
	}
	return result, err
}

func (c *connection) close() error {
	c.mu.Lock()
	session := c.session
	c.closed = true
	c.mu.Unlock()
	if session == nil {
		return nil
	}
	err := session.Close()
	if _, exited := errors.AsType[*exec.ExitError](err); exited { // many leave it to the signal that follows
		return nil
	}
	return err
}

// tail keeps the end of what a server writes to its stderr.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(data []byte) (int, error) {
	const kept = 1000
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	t.text = t.text[max(0, len(t.text)-kept):]
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(strings.ToValidUTF8(string(t.text), ""))
}
