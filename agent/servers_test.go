//go:build unix

package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/server"
)

func TestAModelStartsAServerAndReplacesIt(t *testing.T) {
	manager := cellar.NewManager(must(local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})), cellar.Config{})
	t.Cleanup(func() { _ = manager.Close() })
	free := must(net.Listen("tcp", "127.0.0.1:0")) // the local back end has this machine's ports
	_, port, _ := net.SplitHostPort(free.Addr().String())
	_ = free.Close()
	starts := func(command string) agent.Reply {
		call := &agent.ToolCall{Name: agent.ToolStartServer, Arguments: fmt.Sprintf(`{"command": %q, "port": %s}`, command, port)}
		return agent.Reply{Message: agent.Message{Parts: []agent.Part{{ToolCall: call}}}}
	}
	serves := func(word string) agent.Reply {
		return starts(fmt.Sprintf("echo %s > index.html; python3 -m http.server -b 127.0.0.1 %s &", word, port))
	}
	talk := newTalk(t, manager)
	talk.Link = server.LocalLinks(t.Context(), manager)
	talk.Policy = func(_ context.Context, code agent.Code) error {
		if strings.Contains(code.Source, "banned") {
			return errors.New("not that one")
		}
		return nil
	}
	talk.ask(question, starts("echo broken; exit 1"), serves("first"), serves("banned"), serves("second"))

	for i, want := range []string{"broken", "was revoked", "not that one", "second"} {
		got := talk.results()[i]
		if _, address, ok := strings.Cut(got, "link: "); ok {
			link := must(url.Parse(address))
			request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://127.0.0.1:"+link.Port(), nil))
			request.Host = link.Host
			page := must(http.DefaultClient.Do(request))
			got = string(must(io.ReadAll(page.Body)))
			_ = page.Body.Close()
		}
		if !strings.Contains(got, want) {
			t.Errorf("call %d gave %q, want %q", i, got, want)
		}
	}
}
