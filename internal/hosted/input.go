package hosted

import (
	"context"
	"io"
	"time"
)

const (
	inputPiece = 256 << 10
	// inputPause is how long a request waits for more input to take along.
	inputPause = 20 * time.Millisecond
)

// input reads a command's input ahead, so that a slow reader holds up no request.
type input struct{ pieces chan []byte }

func readAhead(ctx context.Context, source io.Reader) *input {
	pieces := make(chan []byte)
	go func() {
		for {
			piece := make([]byte, inputPiece)
			size, err := source.Read(piece)
			select {
			case pieces <- piece[:size]:
			case <-ctx.Done():
				return
			}
			if err == io.EOF { // after any other error the manager stops the command
				close(pieces)
			}
			if err != nil {
				return
			}
		}
	}()
	return &input{pieces}
}

// addTo puts what has been read into a request.
func (in *input) addTo(r *request) {
	pause := time.After(inputPause)
	for in.pieces != nil && len(r.body) < uploadSize {
		select {
		case piece, open := <-in.pieces:
			r.body = append(r.body, piece...)
			if r.More, r.End = open, !open; !open {
				in.pieces = nil
			}
		case <-pause:
			return
		}
	}
}
