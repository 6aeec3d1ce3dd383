package native

import (
	"crypto/rand"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

// alarmClock has Linux send it SIGCONT every half second, and spins.
const alarmClock = `exec python -c "
import ctypes, signal, struct
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert libc.timer_create(1, struct.pack('qii48x', 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, struct.pack('4q', 0, 5 * 10**8, 0, 5 * 10**8), None) == 0
open('armed', 'w').close()
while True: pass"`

func TestACommandThatWakesItselfInAPauseIsKilled(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	waker, err := sandbox.Start(t.Context(), alarmClock)
	if err != nil {
		t.Fatal(err)
	}
	value(t, sandbox, "import os, time\nwhile not os.path.exists('armed'): time.sleep(0.01)")
	control := open(t, manager, cellar.Spec{})
	sleeper, err := control.Start(t.Context(), "while :; do :; done")
	if err := errors.Join(err, control.Pause(t.Context()), sandbox.Pause(t.Context())); err != nil {
		t.Fatal(err)
	}
	select {
	case <-waker.Done():
	case <-time.After(time.Minute):
		t.Fatal("it runs on in the paused sandbox")
	}
	value(t, control, "1")
	select {
	case <-sleeper.Done():
		t.Error("a command that stayed frozen was ended")
	default:
	}
}

func TestASaveWorksAfterOneThatFoundNoRoomForItsManifest(t *testing.T) {
	// Each sandbox takes 164 KiB: its file, and 16 KiB for each of three parts and its folder.
	b := start(t, Config{Environment: cellar.Environment{Preload: []string{}}, Spares: -1})
	manager := cellar.NewManager(b, cellar.Config{StateQuota: (164 + 156) << 10})
	defer func() { _ = manager.Close() }()
	first, second := open(t, manager, cellar.Spec{}), open(t, manager, cellar.Spec{})
	for _, sandbox := range []*cellar.Sandbox{first, second} {
		if err := sandbox.WriteFile(t.Context(), "file", io.LimitReader(rand.Reader, 100<<10)); err != nil {
			t.Fatal(err)
		}
	}
	if err := first.Pause(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := second.Pause(t.Context()); !errors.Is(err, cellar.ErrDiskFull) {
		t.Fatalf("over the quota: %v", err)
	}
	if err := errors.Join(first.Close(), second.Pause(t.Context())); err != nil {
		t.Fatal(err)
	}
	if size := value(t, second, "len(open('file', 'rb').read())"); size != "102400" {
		t.Errorf("the file has %s bytes", size)
	}
}
