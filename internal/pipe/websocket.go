package pipe

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
)

const (
	pieceSize = 64 << 10
	// lastWait is how long the far end has to take what was written before a Close.
	lastWait = 10 * time.Second
)

// socket is a connection over a WebSocket. A [net.Pipe] for each direction gives it deadlines.
type socket struct {
	net.Conn          // incoming
	outgoing net.Conn // closed by CloseWrite
	failure  error    // why incoming ended, if not well; set before that
	hangUp   context.CancelFunc
	socket   *websocket.Conn
	sent     chan struct{}
}

// OverWebSocket returns a connection whose bytes travel in binary messages. A text message ends its
// sender's direction. closed ends when the WebSocket does, which the end of ctx brings about too.
func OverWebSocket(ctx context.Context, ws *websocket.Conn) (conn net.Conn, closed context.Context) {
	ws.SetReadLimit(-1) // messages are streamed
	s := &socket{socket: ws, sent: make(chan struct{})}
	ctx, s.hangUp = context.WithCancel(ctx)
	var received, toSend net.Conn
	s.Conn, received = net.Pipe()
	s.outgoing, toSend = net.Pipe()
	go func() {
		s.receive(ctx, received)
		s.hangUp()
		_, _ = toSend.Close(), ws.CloseNow()
	}()
	go s.send(ctx, toSend)
	return s, ctx
}

func (s *socket) receive(ctx context.Context, to net.Conn) {
	for buffer := make([]byte, pieceSize); ; {
		kind, message, err := s.socket.Reader(ctx)
		if err == nil && kind == websocket.MessageText {
			_ = to.Close()
			_, _ = io.CopyN(io.Discard, message, pieceSize)
			_, _, _ = s.socket.Reader(ctx) // which returns when the far end closes
			return
		}
		if err == nil {
			_, err = io.CopyBuffer(to, message, buffer)
		}
		if errors.Is(err, io.ErrClosedPipe) { // by Close, which has the rest to send
			<-ctx.Done()
			return
		} else if err != nil {
			if websocket.CloseStatus(err) != websocket.StatusNormalClosure {
				s.failure = io.ErrUnexpectedEOF
			}
			_ = to.Close()
			return
		}
	}
}

func (s *socket) send(ctx context.Context, from net.Conn) {
	defer close(s.sent)
	defer func() { _ = from.Close() }()
	for buffer := make([]byte, pieceSize); ; {
		n, err := from.Read(buffer)
		if err != nil {
			_ = s.socket.Write(ctx, websocket.MessageText, []byte("end"))
			return
		}
		if s.socket.Write(ctx, websocket.MessageBinary, buffer[:n]) != nil {
			return
		}
	}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if errors.Is(err, io.EOF) && s.failure != nil {
		err = s.failure
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) { return s.outgoing.Write(p) }
func (s *socket) CloseWrite() error           { return s.outgoing.Close() }

func (s *socket) Close() error {
	_, _ = s.outgoing.Close(), s.Conn.Close()
	giveUp := time.AfterFunc(lastWait, s.hangUp)
	go func() {
		<-s.sent
		_ = s.socket.Close(websocket.StatusNormalClosure, "")
		giveUp.Stop()
		s.hangUp()
	}()
	return nil
}

func (s *socket) SetWriteDeadline(at time.Time) error { return s.outgoing.SetWriteDeadline(at) }

func (s *socket) SetDeadline(at time.Time) error {
	return errors.Join(s.SetReadDeadline(at), s.SetWriteDeadline(at))
}
