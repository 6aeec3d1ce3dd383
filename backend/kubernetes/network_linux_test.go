package kubernetes

import (
	"net"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

// Most plugins drop packets. So does Linux, for a listener whose queue is full, and this one's holds one connection.
func TestTheProbesCallerTakesDroppedPacketsForAClosedNetwork(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { _ = listener.Close() }()
	raw, err := listener.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(descriptor uintptr) { must(t, syscall.Listen(int(descriptor), 0)) }))
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port) //nolint:forcetypeassert // it is TCP
	for _, want := range []int{0, unreachable} {
		caller := exec.CommandContext(t.Context(), testenv.Python(t), "-I", "-S", "-c", connectCode, "127.0.0.1", port)
		if output, err := caller.CombinedOutput(); caller.ProcessState.ExitCode() != want {
			t.Fatalf("got %v, want the exit code %d: %s", err, want, output)
		}
	}
}
