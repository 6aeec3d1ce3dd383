package server

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/cellar/cellar/internal/api"
)

// A client must send or take each piece of a body within the server's patience.
// Time that the server spends on something else is not counted.
const pieceSize = 64 << 10

// pacedBody is a request body that fails if it trickles.
type pacedBody struct {
	io.ReadCloser
	control  *http.ResponseController
	patience time.Duration
	waited   time.Duration // for the present piece
	received int
	err      error
}

func (b *pacedBody) Read(p []byte) (int, error) {
	// After the end, a deadline would hit the read with which net/http notices a hang-up.
	if b.err != nil {
		return 0, b.err
	}
	started := time.Now()
	_ = b.control.SetReadDeadline(started.Add(b.patience - b.waited))
	n, err := b.ReadCloser.Read(p)
	b.waited += time.Since(started)
	if b.received += n; b.received >= pieceSize {
		b.waited, b.received = 0, 0
	}
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		_ = b.control.SetReadDeadline(time.Time{})
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = api.SlowClient.Errorf("the body came too slowly: send at least 64 KiB every %v", b.patience)
	default:
		err = api.Invalid.Errorf("the body broke off (%v): send it again", err)
	}
	b.err = err
	return n, err
}

// pacedWriter is a response that fails if the client stops taking it.
type pacedWriter struct {
	http.ResponseWriter
	control  *http.ResponseController
	patience time.Duration
	status   int // 0 until the header is written
}

func (w *pacedWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *pacedWriter) Write(p []byte) (written int, err error) {
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	defer w.disarm()
	for written < len(p) && err == nil {
		var n int
		w.arm()
		n, err = w.ResponseWriter.Write(p[written:min(len(p), written+pieceSize)])
		written += n
	}
	return written, err
}

func (w *pacedWriter) FlushError() error {
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w *pacedWriter) Flush()                      { _ = w.FlushError() }
func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *pacedWriter) arm() { _ = w.control.SetWriteDeadline(time.Now().Add(w.patience)) }

// disarm matters in HTTP/2, where a deadline ends even a stream that has nothing to write.
func (w *pacedWriter) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }
