package vm

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
)

// machine is one running QEMU.
type machine struct {
	monitor *monitor
	// control leads to init.py, and guest to the supervisor.
	control, guest *net.UnixConn
	// log has the console, and what QEMU says.
	log     boot.Log
	process *os.Process
	ended   chan struct{}
}

func (b *backend) launch(p plan, folder string, booting bool) (*machine, error) {
	command, files := b.qemu.command(p, folder, booting)
	var conns []*net.UnixConn
	closeAll := func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
	for range []int{monitorFD, controlFD, guestFD} {
		ours, theirs, err := socketPair()
		if err != nil {
			closeAll()
			return nil, fmt.Errorf("cannot start QEMU: %w", err)
		}
		defer func() { _ = theirs.Close() }()
		conns, command.ExtraFiles = append(conns, ours), append(command.ExtraFiles, theirs)
	}
	m := &machine{monitor: newMonitor(conns[0]), control: conns[1], guest: conns[2], ended: make(chan struct{})}
	command.Stdout, command.Stderr = &m.log, &m.log
	waited, err := b.qemu.confinement.start(command, files)
	if err != nil {
		closeAll()
		return nil, fmt.Errorf("cannot start QEMU: %w", err)
	}
	m.process = command.Process
	b.running.Go(func() {
		<-waited
		closeAll()
		close(m.ended)
	})
	return m, nil
}

func (m *machine) kill() { _ = m.process.Kill() }

// lastWords stops the machine, and returns what it or QEMU said last.
func (m *machine) lastWords() string {
	select {
	case <-m.ended:
	case <-time.After(time.Second): // it may be on its way out, with more to say
		m.kill()
		<-m.ended
	}
	return m.log.LastLine()
}

// limits are init.py's.
type limits struct {
	// Memory is the hard cap, above the limit that the supervisor enforces.
	Memory    int64   `json:"memory"`
	Disk      int64   `json:"disk"`
	Processes int     `json:"processes"`
	CPUs      float64 `json:"cpus"`
	// Writable is one more place that code may write to.
	Writable string `json:"writable,omitempty"`
}

// wake gives the machine fresh entropy and the time, and any further orders. If ctx ends first, so does the machine.
func (m *machine) wake(ctx context.Context, orders map[string]any) error {
	entropy := make([]byte, 64)
	_, _ = rand.Read(entropy) // it never fails
	if orders == nil {
		orders = map[string]any{}
	}
	orders["entropy"], orders["time"] = hex.EncodeToString(entropy), time.Now().UnixNano()
	_ = json.NewEncoder(m.control).Encode(orders) // the read fails too
	return m.awaitInit(ctx)
}

// awaitInit waits for the one byte with which init.py says that it is ready.
func (m *machine) awaitInit(ctx context.Context) error {
	defer context.AfterFunc(ctx, m.kill)()
	if _, err := m.control.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("%w: its machine ended: %s", cellar.ErrLost, m.lastWords())
	}
	return nil
}
