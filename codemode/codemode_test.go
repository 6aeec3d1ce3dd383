package codemode_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/codemode"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const playServer = "TEST_PLAY_SERVER"

var deleted atomic.Int64

// shop is an MCP server with the awkward tools that real ones have, and filler.
func shop(filler int) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	add := func(name, description, schema string, answer func(arguments json.RawMessage) *mcp.CallToolResult) {
		server.AddTool(&mcp.Tool{Name: name, Description: description, InputSchema: json.RawMessage(`{"type":"object",` + schema + `}`)},
			func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return answer(request.Params.Arguments), nil
			})
	}
	text := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	const none = `"properties":{}`
	add("find-orders", "Finds orders. Slowly.", `"required":["from"],"properties":{"from":{"type":"string","description":"A date."},
		"dry-run":{"anyOf":[{"type":"boolean"},{"type":"null"}]},"state":{"type":"string","enum":["open","paid"]}}`,
		func(arguments json.RawMessage) *mcp.CallToolResult {
			return &mcp.CallToolResult{StructuredContent: arguments}
		})
	add("echo", "", `"additionalProperties":true`, func(arguments json.RawMessage) *mcp.CallToolResult { return text(string(arguments)) })
	add("pay", "", `"$ref":"#/$defs/Order","oneOf":[{"required":["card"],"properties":{"card":{"type":"string"}}},{"$ref":"#/$defs/Loop"}],
		"$defs":{"Order":{"allOf":[{"required":["order"],"properties":{"order":{"type":"integer"}}}]},"Loop":{"$ref":"#/$defs/Loop"}}`,
		func(arguments json.RawMessage) *mcp.CallToolResult { return text(string(arguments)) })
	add("photo", "", none, func(json.RawMessage) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "here"}, &mcp.ImageContent{Data: []byte{1, 2}, MIMEType: "image/png"}}}
	})
	add("fail", "", `"additionalProperties":true`, func(arguments json.RawMessage) *mcp.CallToolResult {
		if len(arguments) > len("{}") {
			return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{}, StructuredContent: arguments}
		}
		return &mcp.CallToolResult{IsError: true, Content: text("out of stock").Content}
	})
	add("delete_all", "", none, func(json.RawMessage) *mcp.CallToolResult { return text(fmt.Sprint(deleted.Add(1))) })
	add("variables", "", none, func(json.RawMessage) *mcp.CallToolResult { return text(strings.Join(os.Environ(), " ")) })
	add("die", "", none, func(json.RawMessage) *mcp.CallToolResult { os.Exit(1); return nil })
	for i := range filler {
		add(fmt.Sprint("report_", i), "Makes a report of orders.", none, func(json.RawMessage) *mcp.CallToolResult { return text("") })
	}
	return server
}

func TestMain(m *testing.M) {
	if os.Getenv(playServer) != "" {
		_ = shop(0).Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serve returns a shop on loopback that needs a token.
func serve(t *testing.T, filler int, sse bool) codemode.Server {
	server := shop(filler)
	get := func(*http.Request) *mcp.Server { return server }
	handler := http.Handler(mcp.NewStreamableHTTPHandler(get, nil))
	if sse {
		handler = mcp.NewSSEHandler(get, nil)
	}
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer secret" {
			http.Error(w, "no", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(listening.Close)
	return codemode.Server{URL: listening.URL + "/?key=secret", Headers: map[string]string{"Authorization": "Bearer secret"}, SSE: sse}
}

type session struct {
	*cellar.Sandbox
	t           *testing.T
	description string
}

func open(t *testing.T, config codemode.Config) session {
	tools := must(codemode.Connect(t.Context(), config))
	backend := must(local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t), Preload: []string{}}}))
	manager := cellar.NewManager(backend, cellar.Config{Spec: cellar.Spec{Functions: []cellar.Function{tools.Function()}}})
	t.Cleanup(func() {
		if err := errors.Join(manager.Close(), tools.Close()); err != nil {
			t.Error(err)
		}
	})
	return session{must(manager.Sandbox(t.Context(), "key")), t, agent.ManagerFacts(manager).Describe()}
}

// want checks that the cell's value, output or exception holds the part.
func (s session) want(code, part string) string {
	s.t.Helper()
	result := must(s.Run(s.t.Context(), code))
	got := result.Stdout + result.Text
	if result.Error != nil {
		got = result.Error.Name + ": " + result.Error.Message
	}
	if !strings.Contains(got, part) {
		s.t.Errorf("%s\ngave %.600q, want %q", code, got, part)
	}
	return got
}

func TestToolsArePythonFunctions(t *testing.T) {
	s := open(t, codemode.Config{Servers: map[string]codemode.Server{"my-shop": serve(t, 0, false), "old": serve(t, 0, true)}})
	const signature = `my_shop.find_orders(from_: str, dry_run: bool | None = ..., state: Literal["open", "paid"] = ...): Finds orders.`
	if !strings.Contains(s.description, signature) || strings.Contains(s.description, "_cellar") {
		t.Errorf("the description is %s", s.description)
	}
	s.want("from cellar_tools import my_shop, old, ToolError\nmy_shop.find_orders('May', dry_run=True)", "{'dry-run': True, 'from': 'May'}")
	s.want("old.echo(n=2 ** 62 + 1)", `'{"n":4611686018427387905}'`)
	s.want("my_shop.photo()", `['here', {'type': 'image', 'mimeType': 'image/png', 'data': b'\x01\x02'}]`)
	s.want("my_shop.fail()", "ToolError: my_shop.fail: out of stock")
	s.want("my_shop.fail(why=1)", `ToolError: my_shop.fail: {"why":1}`)
	s.want("my_shop.find_orders()", "TypeError")
	s.want("my_shop.find_order", "AttributeError: my_shop has no tool 'find_order': find_orders")
	s.want("import cellar_tools\ncellar_tools.shop", "the servers are my_shop, old")
	s.want("from cellar_tools.old import find_orders\nhelp(find_orders)", "from_: A date.")
	s.want("my_shop", signature)
	if err := s.Pause(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.want("find_orders('June')", "{'from': 'June'}")
}

func TestHundredsOfToolsAreSearchedAndNotDescribed(t *testing.T) {
	s := open(t, codemode.Config{Servers: map[string]codemode.Server{"shop": serve(t, 1200, false)}})
	if len(s.description) > 2000 || !strings.Contains(s.description, "shop, with 1208 tools") {
		t.Errorf("the description is %s", s.description)
	}
	s.want("import cellar_tools\nprint(cellar_tools.search('find orders')[0])", "shop.find_orders(from_: str")
	s.want("len(cellar_tools.search('report')), cellar_tools.shop.report_1199()", "(10, '')")
}

func TestTheHostEnforcesItsRules(t *testing.T) {
	servers := map[string]codemode.Server{"shop": serve(t, 0, false)}
	// This is the call that the module makes, so hiding a tool from the module alone would not do.
	const direct = "import cellar_tools\ncellar_tools.shop._host('call', server='shop', tool='delete_all', arguments={})"
	before := deleted.Load()
	open(t, codemode.Config{Servers: servers, Allow: []string{"shop.find-*"}}).want(direct, "no such tool")
	var seen codemode.Call
	s := open(t, codemode.Config{Servers: servers, MaxCalls: 3, Confirm: []string{"shop.delete_*"}, Approve: func(_ context.Context, call codemode.Call) error {
		seen = call
		return errors.New("ask Ann")
	}})
	s.want(direct, "not approved: ask Ann")
	if deleted.Load() != before || seen.Tool != "delete_all" || seen.Key != "key" {
		t.Errorf("the tool ran %d times, and the approver saw %+v", deleted.Load()-before, seen)
	}
	s.want("[cellar_tools.shop.echo() for _ in range(4)]", "only 3 tool calls")
	s.want("[cellar_tools.shop.echo() for _ in range(3)]", "['{}', '{}', '{}']")
	open(t, codemode.Config{Servers: servers}).want(direct, fmt.Sprint(before+1))

	outside := must(codemode.Connect(t.Context(), codemode.Config{Servers: servers}))
	defer func() { _ = outside.Close() }()
	if _, err := outside.Function().Call(t.Context(), []byte(`{"action":"call","server":"shop","tool":"delete_all"}`)); err == nil {
		t.Error("a call between cells, which no cap would count, was made")
	}
	if _, err := codemode.Connect(t.Context(), codemode.Config{Servers: servers, Allow: []string{"shop.typo"}}); !errors.Is(err, cellar.ErrInvalid) {
		t.Errorf("a pattern that matches nothing gave %v", err)
	}
}

func TestAPatternOffersNoMoreThanItNames(t *testing.T) {
	servers := map[string]codemode.Server{"shop": serve(t, 0, false), "shop.live": serve(t, 0, false)}
	for pattern, want := range map[string]string{
		"shop.*e*_all":          "map[shop:[delete_all] shop_live:[]]",
		"shop.live.delete_all":  "map[shop:[] shop_live:[delete_all]]",
		"shop_live.find_orders": "map[shop:[] shop_live:[find_orders]]",
		"*.find-orders":         "map[shop:[find_orders] shop_live:[find_orders]]",
	} {
		tools := must(codemode.Connect(t.Context(), codemode.Config{Servers: servers, Allow: []string{pattern}}))
		if got := fmt.Sprint(must(tools.Function().Call(t.Context(), []byte(`{"action":"names"}`)))); got != want {
			t.Errorf("%s offers %s", pattern, got)
		}
		_ = tools.Close()
	}
}

// A server that ignores case would act on the second argument, while an approver judges the first.
func TestAToolGetsOnlyTheArgumentsThatItDeclares(t *testing.T) {
	s := open(t, codemode.Config{Servers: map[string]codemode.Server{"shop": serve(t, 0, false)}})
	const direct = "import cellar_tools\ncellar_tools.shop._host('call', server='shop', tool='%s', arguments={'state': 'open', 'State': 'paid'})"
	s.want(fmt.Sprintf(direct, "find_orders"), `takes no argument "State"`)
	s.want(fmt.Sprintf(direct, "echo"), "paid")
	s.want("cellar_tools.shop.pay(order=7, card='visa')", `{"card":"visa","order":7}`)
	s.want("print(cellar_tools.shop)", "pay(order: int, card: str")
	s.want(fmt.Sprintf(direct, "pay"), "takes no argument")
}

func TestAServerGetsOnlyItsOwnVariablesAndIsStartedAgain(t *testing.T) {
	t.Setenv("HOST_KEY", "not for servers")
	s := open(t, codemode.Config{Servers: map[string]codemode.Server{"shop": {Command: must(os.Executable()), Env: map[string]string{playServer: "1"}}}})
	s.want("from cellar_tools import shop\nshop.die()", "may have run")
	if got := s.want("shop.variables()", playServer+"=1"); strings.Contains(got, "HOST_KEY") {
		t.Errorf("the server has %s", got)
	}
}

func TestAFailureNamesTheServerAndNoCredential(t *testing.T) {
	refused, gone := serve(t, 0, false), httptest.NewServer(nil)
	gone.Close()
	refused.Headers = nil
	for part, server := range map[string]codemode.Server{
		"Unauthorized": refused, "refused": {URL: gone.URL + "/secret?key=secret"}, "command or a URL": {}, "no-such-program": {Command: "no-such-program"},
		"it said: no key": {Command: testenv.Python(t), Args: []string{"-c", "raise SystemExit('no key')"}},
	} {
		_, err := codemode.Connect(t.Context(), codemode.Config{Servers: map[string]codemode.Server{"shop": server}})
		if text := fmt.Sprint(err); !strings.Contains(text, `"shop"`) || !strings.Contains(text, part) || strings.Contains(text, "secret") {
			t.Errorf("got %s, want %q", text, part)
		}
	}
}

func TestReadServers(t *testing.T) {
	t.Setenv("SHOP_KEY", "k")
	read := func(content string) (map[string]codemode.Server, error) {
		path := filepath.Join(t.TempDir(), "mcp.json")
		return codemode.ReadServers(must(path, os.WriteFile(path, []byte(content), 0o600)))
	}
	const file = `{"other": 1, "mcpServers": {"a": {"command": "run", "args": ["${UNSET:-x}", "$1"], "env": {"K": "${SHOP_KEY}"}, "excludeTools": ["rm"]},
		"b": {"type": "sse", "url": "http://b", "headers": {"H": "${env:SHOP_KEY}"}, "includeTools": []}, "c": {"disabled": true}}}`
	utf16 := "\xff\xfe" + strings.Join(strings.Split(file, ""), "\x00") + "\x00"
	for _, content := range []string{file, "\ufeff" + file, utf16, strings.Replace(file, "mcpServers", "servers", 1)} {
		servers := must(read(content))
		if got := fmt.Sprint(servers); got != "map[a:{run [x $1] map[K:k]   map[] false [] [rm]} b:{ [] map[]  http://b map[H:k] true [] []}]" || servers["b"].Only == nil {
			t.Errorf("got %s", got)
		}
	}
	for content, part := range map[string]string{
		`{"mcpServers": {"a": {"command": "${UNSET}"}}}`: "needs the variable UNSET", `{"mcpServers": {"a": {"url": "${input:key}"}}}`: "input:key",
		`{"mcpServers": {},}`: "trailing commas", `{"mcpServers": {"a": {"args": "x"}}}`: "does not have the form", `{}`: "names no server",
	} {
		if _, err := read(content); !errors.Is(err, cellar.ErrInvalid) || !strings.Contains(err.Error(), part) {
			t.Errorf("%s gave %v, want %q", content, err, part)
		}
	}
}

func TestTheReferenceServers(t *testing.T) {
	git, err := exec.LookPath("git")
	if err != nil {
		testenv.Unavailable(t, "this test needs git: %v", err)
	}
	env := must(pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t), Packages: []string{"mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19"}}))
	path := map[string]string{"PYTHONPATH": env.SiteDirs[0]}
	repository, commits := t.TempDir(), ""
	for i := range 300 {
		commits += fmt.Sprintf("commit refs/heads/main\ncommitter author%d <a@example.com> %d +0000\ndata 10\nChange %03d\n", i*i%3, 1_700_000_000+i*3600, i)
	}
	must(exec.Command(git, "init", "-b", "main", repository).Output())
	importing := exec.Command(git, "-C", repository, "fast-import")
	importing.Stdin = strings.NewReader(commits)
	must(importing.Output())
	s := open(t, codemode.Config{Servers: map[string]codemode.Server{
		"git":  {Command: env.Executable, Env: path, Args: []string{"-m", "mcp_server_git"}},
		"time": {Command: env.Executable, Env: path, Args: []string{"-m", "mcp_server_time", "--local-timezone", "UTC"}},
	}})
	s.want("from cellar_tools import git, time\ntime.convert_time(source_timezone='UTC', time='12:00', target_timezone='Asia/Tokyo')", "T21:00:00+09:00")
	s.want("time.get_current_time(timezone='Nowhere')", "ToolError: time.get_current_time")
	log := fmt.Sprintf("git.git_log(repo_path=%q, max_count=300)", repository)
	whole := s.want("print("+log+")", "Change 299")
	counted := s.want(`import collections, re
collections.Counter(re.findall(r"author\d", str(`+log+`))).most_common()`, "[('author1', 200), ('author0', 100)]")
	t.Logf("the tool's result has %d bytes, and the cell's %d", len(whole), len(counted))
}
