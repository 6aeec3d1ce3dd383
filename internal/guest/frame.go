// Package guest holds Cellar's Python program for the inside of a sandbox, and
// the host's end of its protocol. It turns any byte stream to a guest into a
// [cellar.Instance], and trusts nothing that comes over it.
package guest

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

// kind says what a frame carries. cellar_guest/wire.py has the same numbers.
type kind byte

const (
	kindRequest kind = iota + 1 // to the guest: a JSON object, a newline and a body
	kindCell                    // to the guest: lines for the kernel's name and JSON variables, then code
	kindData                    // bytes of a file, a command's input or a tunnel
	kindEnd                     // no more data in this direction
	kindCredit                  // a count of bytes that the other end may now send
	kindCancel                  // to the guest: stop this call
	kindDone                    // to the host: the JSON reply that ends a call; for call 0, a greeting or a last word
	kindStdout
	kindStderr
	kindDisplay // a MIME bundle
	kindValue   // the MIME bundle of a cell's last expression
	kindOutcome // a kernel's own JSON account of a cell
	kindOpen    // to the host: a new tunnel, to the service named
)

const (
	headerSize = 9
	// window is how much a call may send before it waits for credit; each frame
	// costs frameCost on top of its payload. So a slow reader holds up only its own call.
	window    = 256 << 10
	frameCost = 64
	chunkSize = 64 << 10
	// guestCall marks the ids of calls that the guest starts.
	guestCall = 1 << 31
)

// frame is a header (payload length, kind and call id, big-endian) and a payload.
type frame struct {
	kind    kind
	call    uint32
	payload []byte
}

func (f frame) cost() int { return len(f.payload) + frameCost }

func (f frame) encode() []byte {
	out := make([]byte, 0, headerSize+len(f.payload))
	out = binary.BigEndian.AppendUint32(out, uint32(len(f.payload)))
	out = binary.BigEndian.AppendUint32(append(out, byte(f.kind)), f.call)
	return append(out, f.payload...)
}

// peekHeader returns the next frame without its payload, and the size of that.
func peekHeader(r *bufio.Reader, limit int) (f frame, size int, err error) {
	header, err := r.Peek(headerSize)
	if err != nil {
		return frame{}, 0, err
	}
	f = frame{kind: kind(header[4]), call: binary.BigEndian.Uint32(header[5:])}
	if f.kind < kindData || f.kind > kindOpen || f.kind == kindCancel {
		return frame{}, 0, fmt.Errorf("it sent a frame of unknown kind %d", f.kind)
	}
	length := binary.BigEndian.Uint32(header)
	if int64(length) > int64(limit) {
		return frame{}, 0, fmt.Errorf("it sent a frame of %d bytes, over the limit of %d", length, limit)
	}
	return f, int(length), nil
}

// readFrame reads one frame with a payload of at most limit bytes.
func readFrame(r *bufio.Reader, limit int) (frame, error) {
	f, size, err := peekHeader(r, limit)
	if err != nil {
		return frame{}, err
	}
	_, _ = r.Discard(headerSize) // Peek has buffered them
	f.payload = make([]byte, size)
	_, err = io.ReadFull(r, f.payload)
	return f, err
}

// Plan frames the message that a template's child reads before anything else.
func Plan(plan []byte) []byte { return frame{kind: kindRequest, payload: plan}.encode() }
