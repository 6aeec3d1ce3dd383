package client

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

var greeting = framed(wire.Done, 0, "{}")

func framed(kind wire.Kind, call uint32, payload string) []byte {
	return wire.Frame{Kind: kind, Call: call, Payload: []byte(payload)}.Encode()
}

// readAny reads a frame of any kind, as a supervisor does.
func readAny(r io.Reader) (wire.Frame, error) {
	header := make([]byte, wire.HeaderSize)
	if _, err := io.ReadFull(r, header); err != nil {
		return wire.Frame{}, err
	}
	f := wire.Frame{Kind: wire.Kind(header[4]), Call: binary.BigEndian.Uint32(header[5:]), Payload: make([]byte, binary.BigEndian.Uint32(header))}
	_, err := io.ReadFull(r, f.Payload)
	return f, err
}

// script is the guest's end of a connection, driven by a test.
type script struct {
	net.Conn
	heard chan wire.Frame // all but data and credit
}

func scripted(t testing.TB) (*Instance, *script) {
	t.Helper()
	ours, theirs := net.Pipe()
	s := &script{theirs, make(chan wire.Frame, 4*maxTunnels)}
	go func() {
		defer close(s.heard)
		s.say(greeting)
		for f, err := readAny(s); err == nil; f, err = readAny(s) {
			if f.Kind != wire.Data && f.Kind != wire.Credit {
				select {
				case s.heard <- f:
				default:
				}
			}
		}
	}()
	instance, err := Connect(t.Context(), ours)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(instance.Detach)
	return instance, s
}

func (s *script) say(frames ...[]byte) {
	for _, f := range frames {
		_, _ = s.Write(f) // the host may hang up at any point
	}
}

// answer waits for the first call, whose id is 1, sends the frames and hangs up.
func (s *script) answer(frames ...[]byte) {
	go func() {
		<-s.heard
		s.say(frames...)
		_ = s.Close()
	}()
}

func execute(ctx context.Context, instance *Instance) (*cellar.Result, []cellar.Output, error) {
	var outputs []cellar.Output
	result, err := instance.Execute(ctx, cellar.Execution{Kernel: "default", Output: func(o cellar.Output) { outputs = append(outputs, o) }})
	return result, outputs, err
}

func wantLost(t *testing.T, instance *Instance, reason string) {
	t.Helper()
	select {
	case <-instance.Ended():
	case <-time.After(time.Minute):
	}
	if err := instance.Err(); !errors.Is(err, cellar.ErrLost) || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, want a lost sandbox and %q", err, reason)
	}
}

func TestABadFrameCrashesTheCell(t *testing.T) {
	for name, c := range map[string]struct {
		sent   []byte
		reason string
	}{
		"text":                 {[]byte("Python 3.12 says hello\n"), "unknown kind"},
		"a host's kind":        {framed(wire.Cell, 1, "x"), "unknown kind 2"},
		"a huge length":        {[]byte{255, 255, 255, 255, byte(wire.Stdout), 0, 0, 0, 1}, "over the limit"},
		"half a frame":         {framed(wire.Stdout, 1, "hello")[:11], "its supervisor ended"},
		"a second greeting":    {greeting, "second greeting"},
		"a last word":          {framed(wire.Done, 0, `{"error":"a\u001b[2Jb"}`), `a\x1b[2Jb`},
		"an unoffered service": {framed(wire.Open, wire.GuestCall|1, "proxy"), "a tunnel that it may not have"},
		"a result not in JSON": {framed(wire.Done, 1, "{"), "malformed result"},
	} {
		t.Run(name, func(t *testing.T) {
			instance, guest := scripted(t)
			go func() {
				<-guest.heard
				guest.say(c.sent)
				if name == "half a frame" {
					_ = guest.Close()
				}
			}()
			result, _, err := execute(t.Context(), instance)
			if err != nil || result.Status != cellar.StatusCrashed || result.State != cellar.StateLost {
				t.Errorf("got %+v, %v", result, err)
			}
			wantLost(t, instance, c.reason)
		})
	}
}

func TestFramesForNoCallAreDropped(t *testing.T) {
	instance, guest := scripted(t)
	guest.answer(framed(wire.Stdout, 7, "stray"), framed(wire.Done, 7, "{"), framed(wire.Stdout, 1, "ours"), framed(wire.Done, 1, `{"cell":1}`))
	result, outputs, err := execute(t.Context(), instance)
	if err != nil || result.Status != cellar.StatusOK || len(outputs) != 1 || outputs[0].Text != "ours" {
		t.Errorf("got %+v, %+v, %v", result, outputs, err)
	}
}

func TestAKernelsWordsAreBounded(t *testing.T) {
	instance, guest := scripted(t)
	guest.answer(
		framed(wire.Display, 1, `{"a":1`+strings.Repeat(`,"a":1`, maxForms)+"}"),
		framed(wire.Display, 1, `["not a bundle"]`),
		framed(wire.Display, 1, `{"text/plain":"\"`+strings.Repeat(",", 999)+`","application/json":[0`+strings.Repeat(",0", 999)+"]}"),
		framed(wire.Outcome, 1, `{"error":{},"truncated_bytes":-5,"hint":"`+strings.Repeat("h", 1<<20)+`"}`),
		framed(wire.Done, 1, "{}"),
	)
	result, outputs, err := execute(t.Context(), instance)
	if err != nil {
		t.Fatal(err)
	}
	if len(outputs) != 1 || len(outputs[0].Display) != 2 {
		t.Errorf("got %d displays, want only the well-formed one", len(outputs))
	}
	if result.Hint == "" || len(result.Hint) > maxHint+100 || result.TruncatedBytes != 0 {
		t.Errorf("got a hint of %d bytes, and %d bytes cut", len(result.Hint), result.TruncatedBytes)
	}
}

func TestALongListIsRefusedBeforeItIsDecoded(t *testing.T) {
	list := func(entries int) (got int, allocated uint64, err error) {
		instance, guest := scripted(t)
		guest.answer(framed(wire.Done, 1, `{"entries":[{}`+strings.Repeat(",{}", entries-1)+"]}"))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		listed, err := instance.ListFiles(t.Context(), ".", 1)
		runtime.ReadMemStats(&after)
		return len(listed), after.TotalAlloc - before.TotalAlloc, err
	}
	if got, _, err := list(wire.MaxReplyItems); err != nil || got != wire.MaxReplyItems {
		t.Errorf("the longest listing gave %d entries and %v", got, err)
	}
	if _, allocated, err := list(500_000); err == nil || allocated > 16<<20 {
		t.Errorf("1.5 MB of entries took %d bytes and gave %v", allocated, err)
	}
}

func TestAFloodBeyondCreditEndsTheConnection(t *testing.T) {
	flood := func(guest *script, kind wire.Kind, size, most int) (sent int) {
		<-guest.heard
		for chunk := framed(kind, 1, strings.Repeat("x", size)); sent < most; sent += size + wire.FrameCost {
			if _, err := guest.Write(chunk); err != nil {
				break
			}
		}
		return sent
	}
	for name, size := range map[string]int{"a file in chunks": wire.ChunkSize, "a file in empty frames": 0, "a file in one piece": wire.ChunkSize + 1} {
		t.Run(name, func(t *testing.T) {
			instance, guest := scripted(t)
			go func() { _, _ = instance.ReadFile(t.Context(), "unread") }()
			if sent := flood(guest, wire.Data, size, 4*streamBacklog); sent > 2*streamBacklog {
				t.Errorf("the host took %d bytes", sent)
			}
			wantLost(t, instance, "more than it had credit for")
		})
	}
	t.Run("a cell whose listener is stuck", func(t *testing.T) {
		instance, guest := scripted(t)
		instance.conn.frameLimit.Store(wire.ChunkSize)
		sent := make(chan int, 1)
		go func() {
			sent <- flood(guest, wire.Stdout, wire.ChunkSize, 4*instance.replyBacklog())
			instance.Detach()
		}()
		result, err := instance.Execute(t.Context(), cellar.Execution{Output: func(cellar.Output) { <-instance.Ended() }})
		if taken := <-sent; taken > instance.replyBacklog()+wire.Window {
			t.Errorf("the host took %d bytes", taken)
		}
		if err != nil || result.Status != cellar.StatusCrashed {
			t.Errorf("got %+v, %v", result, err)
		}
		wantLost(t, instance, "more than it had credit for")
	})
}

func TestATunnelTooManyIsRefusedAlone(t *testing.T) {
	instance, guest := scripted(t)
	instance.conn.mu.Lock()
	instance.conn.services = map[string]func(*tunnel){"slow": func(*tunnel) { <-instance.Ended() }}
	instance.conn.mu.Unlock()
	for n := range uint32(maxTunnels + 1) {
		guest.say(framed(wire.Open, wire.GuestCall|n, "slow"))
	}
	if f := <-guest.heard; f.Kind != wire.Cancel || f.Call != wire.GuestCall|maxTunnels || instance.Err() != nil {
		t.Errorf("got %+v and %v", f, instance.Err())
	}
}

func TestAnswersThatAreNeverReadDoNotPileUp(t *testing.T) {
	instance, guest := scripted(t)
	var calls atomic.Int32
	spec := cellar.Spec{Limits: cellar.DefaultLimits(), Functions: []cellar.Function{{
		Name: "big",
		Call: func(context.Context, json.RawMessage) (any, error) {
			calls.Add(1)
			return strings.Repeat("x", 2*wire.Window), nil
		},
	}}}
	if _, err := instance.Serve(spec, Options{}); err != nil {
		t.Fatal(err)
	}
	guest.say(framed(wire.Open, wire.GuestCall, "functions"))
	for range 100 {
		guest.say(framed(wire.Data, wire.GuestCall, `{"name":"big","arguments":{}}`+"\n"))
		select {
		case <-guest.heard: // the host has closed the tunnel
			if calls.Load() > 2 {
				t.Errorf("the host held %d answers", calls.Load())
			}
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
	t.Errorf("the host holds %d answers", calls.Load())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestASlowUploadStopsWithItsContext(t *testing.T) {
	instance, guest := scripted(t)
	ctx, cancel := context.WithCancel(t.Context())
	reads := 0
	err := instance.WriteFile(ctx, "slow", readerFunc(func([]byte) (int, error) {
		cancel()
		reads++
		return 1, nil
	}))
	<-guest.heard
	if last := <-guest.heard; !errors.Is(err, context.Canceled) || reads != 1 || last.Kind != wire.Cancel {
		t.Errorf("got %v after %d reads, and a frame of kind %d", err, reads, last.Kind)
	}
}

// FuzzReplies answers each sort of call with any bytes. The call must return, and keep its promises.
func FuzzReplies(f *testing.F) {
	for _, seed := range [][][]byte{
		{framed(wire.Stdout, 1, "hi"), framed(wire.Value, 1, `{"text/plain":"1","a":null}`), framed(wire.Done, 1, `{"cell":1}`)},
		{framed(wire.Outcome, 1, `{"error":{"name":"E"},"dropped_displays":-1}`), framed(wire.Done, 1, `{"died":139,"state":"restored"}`)},
		{framed(wire.Done, 1, `{"entries":[{"path":"a","modified":1e300}],"files":[{"path":"a","content":"AA=="}]}`)},
		{framed(wire.Data, 1, ""), framed(wire.Data, 1, "abc"), framed(wire.Done, 1, `{"errno":"EIO","error":"\u001b[2J"}`)},
		{framed(wire.Credit, 1, "\xff\xff\xff\xff"), framed(wire.Credit, 1, "\x01"), framed(wire.End, 1, ""), framed(wire.Open, 1, "")},
		{framed(wire.Done, 1, "]]"+strings.Repeat(",", 2*maxChangedFiles)+`"\`)},
	} {
		f.Add(bytes.Join(seed, nil))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		ctx := t.Context()
		for _, call := range []func(*Instance) error{
			func(i *Instance) error {
				result, _, err := execute(ctx, i)
				if err != nil {
					return err
				}
				for _, file := range result.Files {
					if file.Content != nil {
						t.Error("a report supplied a file's content")
					}
				}
				if result.Status == "" || result.TruncatedBytes < 0 || result.DroppedDisplays < 0 || len(result.Files) > maxChangedFiles {
					t.Errorf("got %+v", result)
				}
				return nil
			},
			func(i *Instance) error {
				entries, err := i.ListFiles(ctx, ".", 1)
				if _, problem := json.Marshal(entries); problem != nil {
					t.Error(problem)
				}
				return err
			},
			func(i *Instance) error {
				file, err := i.ReadFile(ctx, "a")
				if err != nil {
					return err
				}
				_, err = io.Copy(io.Discard, file)
				return errors.Join(err, file.Close())
			},
			func(i *Instance) error { return i.WriteFile(ctx, "a", strings.NewReader("abc")) },
			func(i *Instance) error { _, err := i.Inspect(ctx); return err },
		} {
			instance, guest := scripted(t)
			instance.conn.frameLimit.Store(1 << 20)
			guest.answer(reply)
			if err := call(instance); err != nil && strings.ContainsAny(err.Error(), "\x1b\n\r") {
				t.Errorf("an error holds a control character: %q", err)
			}
		}
	})
}
