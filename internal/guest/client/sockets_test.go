//go:build unix

package client

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/guest/wire"
)

// passing is a stream over which one file has come.
type passing struct {
	io.ReadWriteCloser
	file *os.File
}

func (p passing) TakeFile() *os.File { return p.file }

func TestOnlyATCPSocketIsTakenFromAGuest(t *testing.T) {
	for _, network := range []string{"tcp", "unix", "a file", "nothing"} {
		t.Run(network, func(t *testing.T) {
			var file *os.File
			var far net.Conn
			if address, isSocket := map[string]string{"tcp": "127.0.0.1:0", "unix": "socket"}[network]; isSocket {
				t.Chdir(t.TempDir())
				listener := sure(net.Listen(network, address))
				near := sure(net.Dial(network, listener.Addr().String()))
				file, far = sure(near.(interface{ File() (*os.File, error) }).File()), sure(listener.Accept())
				_, _ = near.Close(), listener.Close()
			} else if network == "a file" {
				file = sure(os.Open(os.DevNull))
			}
			ours, theirs := net.Pipe()
			go func() {
				_, _ = theirs.Write(framed(wire.Done, 0, `{"protocol": 2}`))
				_, _ = readAny(theirs)
				_, _ = theirs.Write(framed(wire.Open, 1, ""))
				_, _ = io.Copy(io.Discard, theirs)
			}()
			instance := sure(Connect(t.Context(), passing{ours, file}))
			defer instance.Detach()
			conn, err := instance.Dial(t.Context(), 80)
			if network != "tcp" {
				if err == nil || !strings.Contains(err.Error(), "no TCP socket") {
					t.Errorf("got %v, %v", conn, err)
				}
				return
			} else if err != nil {
				t.Fatal(err)
			}
			sure(conn.Write([]byte("hello")))
			instance.Detach()
			if got := string(sure(io.ReadAll(far))); got != "hello" { // which also shows that the socket ends with the sandbox
				t.Errorf("the port got %q", got)
			}
		})
	}
}

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
