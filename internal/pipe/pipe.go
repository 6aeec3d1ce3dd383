// Package pipe carries a TCP connection's bytes, and the end of each direction, over other connections.
package pipe

import (
	"io"
	"net"
	"sync"
)

// Join copies both ways until both have ended or one fails, and closes both connections.
func Join(a, b net.Conn) {
	abort := func() { _, _ = a.Close(), b.Close() }
	defer abort()
	pump := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			abort()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pump(a, b) })
	pump(b, a)
	sending.Wait()
}
