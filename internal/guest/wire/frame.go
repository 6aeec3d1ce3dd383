// Package wire is the protocol between a host and its guest: the frames, and the messages in them.
package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

// Kind says what a frame carries. cellar_guest/wire.py has the same numbers.
type Kind byte

const (
	Request Kind = iota + 1 // to the guest: a JSON object, a newline and a body
	Cell                    // to the guest: lines for the kernel's name and JSON options, then code
	Data                    // bytes of a file, a command's input or a tunnel
	End                     // no more data in this direction
	Credit                  // a count of bytes that the other end may now send
	Cancel                  // to the guest: stop this call
	Done                    // to the host: the JSON reply that ends a call; for call 0, a greeting or a last word
	Stdout
	Stderr
	Display // a MIME bundle
	Value   // the MIME bundle of a cell's last expression
	Outcome // a kernel's own JSON account of a cell
	Open    // to the host: a new tunnel, to the service named; or the socket for a [Dial]
)

const (
	HeaderSize = 9
	// Window is how much a call may send before it waits for credit; each frame
	// costs FrameCost on top of its payload. So a slow reader holds up only its own call.
	Window    = 256 << 10
	FrameCost = 64
	ChunkSize = 64 << 10
	// GuestCall marks the ids of calls that the guest starts.
	GuestCall = 1 << 31
)

// Frame is a header (payload length, kind and call id, big-endian) and a payload.
type Frame struct {
	Kind    Kind
	Call    uint32
	Payload []byte
}

// Cost is the credit that the frame takes.
func (f Frame) Cost() int { return len(f.Payload) + FrameCost }

// Encode returns the frame as it is sent.
func (f Frame) Encode() []byte {
	out := make([]byte, 0, HeaderSize+len(f.Payload))
	out = binary.BigEndian.AppendUint32(out, uint32(len(f.Payload)))
	out = binary.BigEndian.AppendUint32(append(out, byte(f.Kind)), f.Call)
	return append(out, f.Payload...)
}

// Peek returns the next frame without its payload, and the size of that.
func Peek(r *bufio.Reader, limit int) (f Frame, size int, err error) {
	header, err := r.Peek(HeaderSize)
	if err != nil {
		return Frame{}, 0, err
	}
	f = Frame{Kind: Kind(header[4]), Call: binary.BigEndian.Uint32(header[5:])}
	if f.Kind < Data || f.Kind > Open || f.Kind == Cancel {
		return Frame{}, 0, fmt.Errorf("it sent a frame of unknown kind %d", f.Kind)
	}
	length := binary.BigEndian.Uint32(header)
	if int64(length) > int64(limit) {
		return Frame{}, 0, fmt.Errorf("it sent a frame of %d bytes, over the limit of %d", length, limit)
	}
	return f, int(length), nil
}

// Read reads one frame with a payload of at most limit bytes.
func Read(r *bufio.Reader, limit int) (Frame, error) {
	f, size, err := Peek(r, limit)
	if err != nil {
		return Frame{}, err
	}
	_, _ = r.Discard(HeaderSize) // Peek has buffered them
	f.Payload = make([]byte, size)
	_, err = io.ReadFull(r, f.Payload)
	return f, err
}

// GiveCredit returns the frame that lets the other end of a call send size bytes more.
func GiveCredit(call uint32, size int) Frame {
	return Frame{Credit, call, binary.BigEndian.AppendUint32(nil, uint32(size))}
}
