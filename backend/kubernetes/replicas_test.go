package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

var answer = cellar.Function{Name: "answer", Call: func(context.Context, json.RawMessage) (any, error) { return 42, nil }}

func TestReplicasThatRaceForAKeyShareOnePod(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	managers := []*cellar.Manager{n.replica(), n.replica(), n.replica()}
	sandboxes, failures := make([]*cellar.Sandbox, len(managers)), make([]error, len(managers))
	var racers sync.WaitGroup
	for i, manager := range managers {
		racers.Go(func() { sandboxes[i], failures[i] = manager.Sandbox(t.Context(), "chat/ü 1") })
	}
	racers.Wait()
	must(t, errors.Join(failures...))
	for _, sandbox := range sandboxes {
		wantValue(t, sandbox, "visits = globals().get('visits', 0) + 1", "")
		if sandbox.ID() != sandboxes[0].ID() {
			t.Errorf("the key has the ids %s and %s", sandbox.ID(), sandboxes[0].ID())
		}
	}
	wantValue(t, sandboxes[0], "visits", "3")
	if pods := n.podNames(); len(pods) != 1 {
		t.Errorf("the losers left their pods: %v", pods)
	}

	must(t, sandboxes[0].Close())
	_, err := sandboxes[1].Run(t.Context(), "visits")
	if err == nil { // it was sent before the end of the stream was seen
		_, err = sandboxes[1].Run(t.Context(), "visits")
	}
	wantError(t, err, cellar.ErrClosed)
	if left := n.kubectl("get", "pods,leases", "-o", "name"); left != "" {
		t.Errorf("closing left %s", left)
	}
}

func TestAnotherReplicaServesAndResetsASandbox(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	made := open(t, n.replica(), "key", cellar.Spec{
		Env: map[string]string{"PASSWORD": "sésame 🔑"}, Functions: []cellar.Function{answer}, Limits: cellar.Limits{Memory: 512 << 20},
	})
	wantValue(t, made, "import os\nos.environ['PASSWORD'] = 'changed'\nold = 1", "")
	if stored := n.kubectl("get", "pods,leases", "-o", "json"); strings.Contains(stored, "sésame") || !strings.Contains(stored, "PASSWORD") {
		t.Error("the cluster should hold a variable's name and not its value")
	}

	other := n.replica()
	found, err := other.Get(t.Context(), made.ID())
	must(t, err)
	if info := found.Info(); info.Key != "key" || info.Limits.Memory != 512<<20 {
		t.Errorf("found %+v", info)
	}
	if result := run(t, found, "answer()"); result.Error == nil || !strings.Contains(result.Error.Message, "belongs to the process") {
		t.Errorf("a function that this replica lacks gave %+v", result)
	}
	result := sleepThen(t, made, func() { must(t, found.Reset(t.Context())) })
	if result.Status != cellar.StatusCancelled || result.State != cellar.StateLost || !strings.Contains(result.Hint, "reset") {
		t.Errorf("the cell that the reset ended gave %+v", result)
	}
	wantValue(t, made, "import os\n'old' in globals(), os.environ['PASSWORD'], answer()", "(False, 'sésame 🔑', 42)")
	if pods := n.podNames(); len(pods) != 1 {
		t.Errorf("the reset left %v", pods)
	}
}

// cable is a way to the API server that a test can cut.
type cable struct {
	net.Listener
	mu          sync.Mutex
	connections []net.Conn
	epoch       atomic.Int32 // connections of an earlier one break when they are next written to
}

type forgetful struct {
	io.Writer
	cable *cable
	epoch int32
}

func (f forgetful) Write(data []byte) (int, error) {
	if f.epoch != f.cable.epoch.Load() {
		return 0, net.ErrClosed
	}
	return f.Writer.Write(data)
}

func newCable(t *testing.T, server string) *cable {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c := &cable{Listener: listener}
	t.Cleanup(func() {
		_ = c.Close()
		c.cut()
	})
	go func() {
		for {
			client, err := c.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", strings.TrimPrefix(server, "https://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			c.mu.Lock()
			c.connections = append(c.connections, client, upstream)
			c.mu.Unlock()
			onward := forgetful{upstream, c, c.epoch.Load()}
			go func() { _, _ = io.Copy(onward, client); _ = upstream.Close() }()
			go func() { _, _ = io.Copy(client, upstream); _ = client.Close() }()
		}
	}()
	return c
}

func (c *cable) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, connection := range c.connections {
		_ = connection.Close()
	}
}

func TestABrokenConnectionLosesNoVariables(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	cable := newCable(t, n.admin.config.Host)
	manager := n.replica(func(c *Config) { c.Kubeconfig = kubeconfigAs(t, "tester", "https://"+cable.Addr().String()) })
	sandbox := open(t, manager, "key", cellar.Spec{Functions: []cellar.Function{answer}})
	wantValue(t, sandbox, "kept = answer() // 6", "")
	result := sleepThen(t, sandbox, cable.cut)
	if result.Status != cellar.StatusCrashed || result.State != cellar.StateKept || !strings.Contains(result.Hint, "connection") {
		t.Errorf("the cell that lost its connection gave %+v", result)
	}
	wantValue(t, sandbox, "kept, answer()", "(7, 42)")

	// A connection that has ended unseen costs no cell.
	time.Sleep(2 * quietTime)
	cable.epoch.Add(1)
	wantValue(t, sandbox, "kept", "7")

	must(t, cable.Close())
	cable.cut()
	var err error
	eventually(t, "the outage to be seen", func() bool { _, err = sandbox.Run(t.Context(), "kept"); return err != nil })
	if wantError(t, err, nil, "cannot reach the Kubernetes API server"); errors.Is(err, cellar.ErrLost) {
		t.Errorf("an outage is taken for the sandbox's end: %v", err)
	}
	wantValue(t, open(t, n.replica(), "key", cellar.Spec{}), "kept", "7")
}

func TestASandboxTakesASparePod(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	manager := n.replica(func(c *Config) { c.Spares = 1 })
	must(t, manager.Warm(t.Context(), cellar.Spec{}))
	spare := n.podNames()
	if listed, err := manager.List(t.Context()); len(spare) != 1 || len(listed) != 0 || err != nil {
		t.Fatalf("want one pod and no sandbox, got %v and %v (%v)", spare, listed, err)
	}
	sandbox := open(t, manager, "key", cellar.Spec{})
	wantValue(t, sandbox, "1 + 1", "2")
	if taken := n.podOf(sandbox); taken != spare[0] {
		t.Errorf("the sandbox is in %s, and the spare was %s", taken, spare[0])
	}
	eventually(t, "the next spare", func() bool { return len(n.podNames()) == 2 })
	must(t, manager.Close())
	if left := n.podNames(); !slices.Equal(left, spare) {
		t.Errorf("want only the sandbox's pod to outlive its replica, got %v", left)
	}
}
