package web

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/cellar/cellar/internal/api"
)

// A client must send or take each piece of a body within Bounds.PieceTimeout.
// Time that the server spends on something else is not counted.
const pieceSize = 64 << 10

// Body is a request body that fails if it trickles.
type Body struct {
	// Timeout is the time allowed for each piece.
	Timeout time.Duration

	source   io.Reader
	control  *http.ResponseController
	waited   time.Duration // for the present piece
	received int
	err      error
}

func (b *Body) Read(p []byte) (int, error) {
	// After the end, a deadline would hit the read with which net/http notices a hang-up.
	if b.err != nil {
		return 0, b.err
	}
	started := time.Now()
	_ = b.control.SetReadDeadline(started.Add(b.Timeout - b.waited))
	n, err := b.source.Read(p)
	b.waited += time.Since(started)
	if b.received += n; b.received >= pieceSize {
		b.waited, b.received = 0, 0
	}
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		_ = b.control.SetReadDeadline(time.Time{})
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = api.SlowClient.Errorf("the body came too slowly: send at least 64 KiB every %v", b.Timeout)
	default:
		err = api.Invalid.Errorf("the body broke off (%v): send it again", err)
	}
	b.err = err
	return n, err
}

// Writer is a response that fails if the client stops taking it.
type Writer struct {
	http.ResponseWriter
	// Status is 0 until the header is written.
	Status int

	control *http.ResponseController
	timeout time.Duration
}

func (w *Writer) WriteHeader(status int) {
	w.Status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *Writer) Write(p []byte) (written int, err error) {
	if w.Status == 0 {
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

// FlushError, Flush and Unwrap serve [http.ResponseController].
func (w *Writer) FlushError() error {
	if w.Status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w *Writer) Flush()                      { _ = w.FlushError() }
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *Writer) arm() { _ = w.control.SetWriteDeadline(time.Now().Add(w.timeout)) }

// disarm matters in HTTP/2, where a deadline ends even a stream that has nothing to write.
func (w *Writer) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }
