//go:build unix

package boot

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// listening starts a supervisor that further hosts can attach to.
func listening(t *testing.T) *Process {
	t.Helper()
	environments, err := Resolve(t.Context(), cellar.Environment{Python: testenv.Python(t), Preload: []string{}}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	folder, err := guest.Install()
	if err != nil {
		t.Fatal(err)
	}
	p, err := StartLocal(t.Context(), environments[""], folder, LocalOptions{Listen: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close(context.Background()) })
	if err := p.Configure(t.Context(), cellar.Spec{Limits: cellar.DefaultLimits()}, client.Options{}); err != nil {
		t.Fatal(err)
	}
	return p
}

// rawHost is a host that a test drives frame by frame.
type rawHost struct {
	t *testing.T
	net.Conn
	frames *bufio.Reader
}

func attach(t *testing.T, p *Process) rawHost {
	t.Helper()
	conn, err := net.Dial("unix", p.Address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	h := rawHost{t, conn, bufio.NewReader(conn)}
	h.await(wire.Done, 0)
	return h
}

func (h rawHost) send(kind wire.Kind, call uint32, payload string) {
	h.t.Helper()
	if _, err := h.Write(wire.Frame{Kind: kind, Call: call, Payload: []byte(payload)}.Encode()); err != nil {
		h.t.Fatal(err)
	}
}

// await returns the payload of the call's next frame of a kind, and counts the bytes that came before it.
func (h rawHost) await(kind wire.Kind, call uint32) (payload string, skipped int) {
	h.t.Helper()
	for {
		f, err := wire.Read(h.frames, 1<<30)
		if err != nil {
			h.t.Fatal(err)
		}
		if f.Kind == kind && f.Call == call {
			return string(f.Payload), skipped
		}
		skipped += len(f.Payload)
	}
}

// sync returns once the supervisor has taken in all that was sent.
func (h rawHost) sync() (skipped int) {
	h.t.Helper()
	h.send(wire.Request, 999, `{"op":"interrupt","kernel":"absent"}`)
	_, skipped = h.await(wire.Done, 999)
	return skipped
}

func (h rawHost) cell(call uint32, kernel, code string) { h.send(wire.Cell, call, kernel+"\n\n"+code) }

// untilReleased is code that says it has begun, and then waits for release.
const untilReleased = "import os, time\nprint('begun')\nwhile not os.path.exists('released'): time.sleep(0.005)\n"

func release(t *testing.T, p *Process) {
	t.Helper()
	if err := p.WriteFile(t.Context(), "released", strings.NewReader("")); err != nil {
		t.Fatal(err)
	}
}

func wantOutput(t *testing.T, p *Process, execution cellar.Execution, want string) {
	t.Helper()
	var got string
	execution.Output = func(o cellar.Output) { got += o.Text }
	result, err := p.Execute(t.Context(), execution)
	if err != nil || result.Status != cellar.StatusOK || strings.TrimSpace(got) != want {
		t.Errorf("%s: got %q, %+v, %v; want %q", execution.Code, got, result, err, want)
	}
}

func wantPrinted(t *testing.T, p *Process, expression, want string) {
	t.Helper()
	wantOutput(t, p, cellar.Execution{Kernel: "default", Code: "print(" + expression + ")"}, want)
}

func TestCellsOfOneKernelRunInOrderAcrossHosts(t *testing.T) {
	p := listening(t)
	first, second := attach(t, p), attach(t, p)
	first.cell(1, "default", untilReleased+"order = [1]")
	first.await(wire.Stdout, 1)
	second.cell(1, "default", "order += [2]")
	second.sync()
	first.cell(2, "default", "order += [3]")
	first.sync()
	release(t, p)
	wantPrinted(t, p, "order", "[1, 2, 3]")
	if reply, _ := second.await(wire.Done, 1); !strings.Contains(reply, `"cell":2`) {
		t.Errorf("the second host was told %s", reply)
	}
}

func TestAHangUpStopsOnlyThatHostsCells(t *testing.T) {
	p := listening(t)
	leaving, staying := attach(t, p), attach(t, p)
	staying.cell(1, "other", untilReleased)
	staying.await(wire.Stdout, 1)
	leaving.cell(1, "default", "ran = ['begun']\n"+untilReleased+"ran += ['ended']")
	leaving.await(wire.Stdout, 1)
	leaving.cell(2, "default", "ran += ['queued by the leaver']")
	leaving.sync()
	staying.cell(2, "default", "ran += ['queued by the other']")
	staying.sync()
	_ = leaving.Close()
	wantPrinted(t, p, "ran", "['begun', 'queued by the other']")
	release(t, p)
	if reply, _ := staying.await(wire.Done, 1); strings.Contains(reply, "interrupted") {
		t.Errorf("the other host's cell ended with %s", reply)
	}
}

func TestARepeatedRequestRunsOnce(t *testing.T) {
	p := listening(t)
	host := attach(t, p)
	for range 2 {
		host.cell(1, "default", untilReleased+"runs = globals().get('runs', 0) + 1")
	}
	host.sync()
	release(t, p)
	wantPrinted(t, p, "runs", "1")
}

func TestTheSupervisorEndsAtItsTTLOnceItIsIdle(t *testing.T) {
	p := listening(t)
	host := attach(t, p)
	host.cell(1, "default", "import time; time.sleep(0.3); print('outlasted')")
	host.send(wire.Request, 2, `{"op":"renew","ttl":0.05}`)
	host.await(wire.Stdout, 1)
	<-p.Ended()
	if !errors.Is(p.Err(), cellar.ErrLost) {
		t.Errorf("got %v, want a lost sandbox", p.Err())
	}
	<-p.exited
	if _, err := os.Stat(p.folder); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("its folder is left: %v", err)
	}
}

func TestABadRequestFailsAlone(t *testing.T) {
	p := listening(t)
	host := attach(t, p)
	for n, request := range []string{
		"", "[]", strings.Repeat("[", 100_000), `{"op":"renew","ttl":"soon"}`, `{"op":"read","path":"a\u0000"}`,
		`{"op":"configure","settings":[]}`, `{"op":"shell","stdin":true,"env":{"=a=":""}}`,
	} {
		host.send(wire.Request, uint32(n+1), request)
		if reply, _ := host.await(wire.Done, uint32(n+1)); !strings.Contains(reply, `"errno"`) {
			t.Errorf("%.50s got %s", request, reply)
		}
	}
	host.send(wire.Request, 100, `{"op":"write","path":"a"}`)
	host.send(wire.Credit, 100, "short")
	host.sync()
	wantPrinted(t, p, "6 * 7", "42")
}

func TestALargeDisplayWaitsForCredit(t *testing.T) {
	p := listening(t)
	host := attach(t, p)
	host.cell(1, "default", fmt.Sprintf("while True: display({'text/html': 'x' * %d}, raw=True)", 4*wire.Window))
	host.await(wire.Display, 1)
	for range 40 {
		host.send(wire.Credit, 1, string(binary.BigEndian.AppendUint32(nil, 1)))
		time.Sleep(5 * time.Millisecond)
		if skipped := host.sync(); skipped > 0 {
			t.Fatalf("%d bytes came without credit", skipped)
		}
	}
	host.send(wire.Credit, 1, string(binary.BigEndian.AppendUint32(nil, 4*wire.Window)))
	host.await(wire.Display, 1)
}

func TestADisplayOutlivesItsKernel(t *testing.T) {
	host := attach(t, listening(t))
	// The first display uses up the credit, so that the second is still unread at the death.
	// That comes from a thread, as the cell itself would wait for it to be read.
	const last = "t = threading.Thread(target=display, args=['last']); t.start(); t.join(); os._exit(3)"
	host.cell(1, "default", fmt.Sprintf("import os, threading\ndisplay('x' * %d)\n%s%s", wire.Window, untilReleased, last))
	host.await(wire.Display, 1)
	host.send(wire.Request, 2, `{"op":"shell"}`+"\ntouch released")
	for {
		f, err := wire.Read(host.frames, 1<<30)
		if err != nil || f.Kind == wire.Done && f.Call == 1 {
			t.Fatalf("the display was lost: %s, %v", f.Payload, err)
		} else if f.Kind == wire.Display {
			return
		}
	}
}

func TestARemovedWorkspaceComesBack(t *testing.T) {
	p := listening(t)
	wantOutput(t, p, cellar.Execution{Shell: true, Code: `rmdir "$PWD"`}, "")
	wantOutput(t, p, cellar.Execution{Shell: true, Code: "echo back > a && cat a"}, "back")
	wantPrinted(t, p, "open('a').read()", "back")
}
