package e2b

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func held(adapter *Adapter) int {
	adapter.mu.Lock()
	defer adapter.mu.Unlock()
	return len(adapter.sessions)
}

func TestNothingIsKeptOfASandboxThatHasEnded(t *testing.T) {
	for name, end := range map[string]func(*cellar.Sandbox, *cellartest.FakeSandbox){
		"closed":  func(sandbox *cellar.Sandbox, _ *cellartest.FakeSandbox) { _ = sandbox.Close() },
		"expired": func(*cellar.Sandbox, *cellartest.FakeSandbox) { time.Sleep(time.Hour) },
		"lost": func(sandbox *cellar.Sandbox, fake *cellartest.FakeSandbox) {
			fake.Kill()
			_ = sandbox.Renew(context.Background(), 0)
		},
	} {
		// A goroutine that is left over fails the test too.
		synctest.Test(t, func(t *testing.T) {
			fake := &cellartest.Fake{}
			fake.Handle("", cellartest.Hang)
			manager := cellar.NewManager(fake, cellar.Config{})
			defer func() { _ = manager.Close() }()
			sandbox, err := manager.Sandbox(t.Context(), "key")
			if err != nil {
				t.Fatal(err)
			}
			command, err := sandbox.Start(t.Context(), "cat")
			if err != nil {
				t.Fatal(err)
			}
			adapter := New()
			adapter.sessionOf(nil, sandbox).track(command, &process{})
			if synctest.Wait(); held(adapter) != 1 {
				t.Fatal("a live sandbox has no session")
			}
			end(sandbox, fake.Sandboxes()[0])
			if time.Sleep(time.Minute); held(adapter) != 0 {
				t.Fatalf("a sandbox that was %s still has its session", name)
			}
		})
	}
}

func TestALineIsOnePieceAndAPartOfOneIsNotHeldForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string, 8)
		lines := &lineGatherer{send: func(output cellar.Output) { sent <- string(output.Kind) + ":" + output.Text }}
		for _, text := range []string{"1", "\n", "2"} {
			lines.add(cellar.Output{Kind: cellar.OutputStdout, Text: text})
		}
		lines.add(cellar.Output{Kind: cellar.OutputDisplay})
		lines.add(cellar.Output{Kind: cellar.OutputStderr, Text: "50%"})
		got := []string{<-sent, <-sent, <-sent, <-sent}
		if want := []string{"stdout:1\n", "stdout:2", "display:", "stderr:50%"}; !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAnAllowListGetsOnlyWhatTheOperatorAllowsToo(t *testing.T) {
	for _, c := range []struct{ allowed, asked, want string }{
		{"*", "API.example.com 10.0.0.0/8", "api.example.com"},
		{"*:8443", "*.example.com", "*.example.com:8443"},
		{"*.example.com", "a.example.com example.com badexample.com *.com", "*.example.com a.example.com"},
		{"a.example.com b.example.org:81", "*.example.org c.example.com", "b.example.org:81"},
		{"a.example.com", "0.0.0.0/0", "a.example.com"},
		{"a.example.com", "a.example.com:22", ""},
		{"10.0.0.1:80 [fd00::1]:80", "10.0.0.1/32 fd00::1", "10.0.0.1:80 [fd00::1]:80"},
		{"a.example.com *:81", "a.example.com:443 b.example.com:443", "a.example.com:443"},
		{"", "*", ""},
		{"*", "", ""},
	} {
		both, _, err := cellar.Network{Allow: strings.Fields(c.allowed)}.Narrow(cellar.Network{Allow: hostsOf(strings.Fields(c.asked))})
		if got := strings.Join(both.Allow, " "); got != c.want || err != nil {
			t.Errorf("%q within %q is %q, want %q", c.asked, c.allowed, got, c.want)
		}
	}
}

func TestAProgramGetsItsArgumentsAsTheyAre(t *testing.T) {
	arguments := []string{"it's", `"$HOME" \`, "`id`; *", "", "a\nb"}
	printed, err := exec.Command("sh", "-c", processConfig{Cmd: "printf", Args: append([]string{"%s|"}, arguments...)}.line()).Output()
	if want := strings.Join(arguments, "|") + "|"; err != nil || string(printed) != want {
		t.Fatalf("got %q, %v; want %q", printed, err, want)
	}
}
