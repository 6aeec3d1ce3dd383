package client

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/cellar/cellar/internal/guest/wire"
)

// FileReceiver is a stream over which a guest can pass descriptors. Such a guest hands over
// the socket of a connection to one of its ports, so that the bytes need not pass through it.
type FileReceiver interface {
	// TakeFile returns the oldest that has come with the bytes read so far, or nil.
	TakeFile() *os.File
}

// deliverSocket gives a call the file, which is untrusted, if that is a TCP socket. The call is nil if its caller has gone.
func deliverSocket(target *call, f wire.Frame, file *os.File) error {
	if file != nil {
		conn, err := net.FileConn(file)
		kept := err == nil && target != nil && target.keepSocket(conn)
		go func() { // a guest can make closing slow
			if _ = file.Close(); err == nil && !kept {
				_ = conn.Close()
			}
		}()
	}
	if target == nil {
		return nil
	}
	return target.deliver(f)
}

func (c *call) keepSocket(conn net.Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	socket, isTCP := conn.(*net.TCPConn)
	if !isTCP || c.done || c.socket != nil {
		return false
	}
	c.socket = socket
	return true
}

// closeSocket also ends a read or a write that blocks, as one does if the guest has kept a copy and changed its mode.
func closeSocket(socket *net.TCPConn) {
	_, _, _ = socket.SetLinger(-1), socket.CloseRead(), socket.CloseWrite()
	_ = socket.Close()
}

// handedOver returns the call's socket as a connection that ends with the call.
func (c *call) handedOver() (net.Conn, error) {
	c.mu.Lock()
	socket := c.socket
	c.mu.Unlock()
	if socket == nil {
		c.release()
		return nil, errors.New("no TCP socket came from the sandbox: check this process's limit on open files")
	}
	return &directConn{socket, c, context.AfterFunc(c.conn.life, c.release)}, nil
}

// directConn keeps its call open, so that the guest can count it.
type directConn struct {
	*net.TCPConn
	call         *call
	stopWatching func() bool
}

func (c *directConn) Close() error {
	c.stopWatching()
	c.call.release()
	return nil
}
