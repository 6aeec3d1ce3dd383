package e2b

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// envd speaks the Connect protocol in JSON. In a stream, each message is
// framed by a byte of flags and its length in four bytes.
const (
	streamType      = "application/connect+json"
	frameHeaderSize = 5
	flagEnd         = 2
)

type nothing struct{}

func (c *call) mediaType() string {
	mediaType, _, _ := mime.ParseMediaType(c.Request.Header.Get("Content-Type"))
	return mediaType
}

func (c *call) requireType(wanted string) error {
	if c.mediaType() != wanted {
		return notOffered("other encodings of this call", "send "+wanted)
	}
	return nil
}

// unary makes a route of a call with one message each way.
func unary[In, Out any](handle func(*call, In) (Out, error)) func(*call) error {
	return inSandbox(func(c *call) error {
		if err := c.requireType("application/json"); err != nil {
			return err
		}
		var in In
		if err := c.decode(web.SmallBody, &in); err != nil {
			return err
		}
		out, err := handle(c, in)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, out)
	})
}

// decodeOnlyFrame reads a request that is a stream of one message.
func (c *call) decodeOnlyFrame(limit int64, value any) error {
	if err := c.requireType(streamType); err != nil {
		return err
	}
	message, err := readFrame(c.HeldBody(), limit)
	if errors.Is(err, io.EOF) {
		return api.Invalid.Errorf("the request has no message: send one")
	} else if err != nil {
		return err
	}
	// The server notices a hang-up only once the body has been read to its end.
	if _, err := readFrame(c.Body, 0); !errors.Is(err, io.EOF) {
		return api.Invalid.Errorf("the request goes on after its message: send only one")
	}
	return c.parseFrame(message, value)
}

var errCutFrame = api.Invalid.Errorf("the request ends within a message: send it again")

// readFrame returns the next message, or io.EOF if the stream ends before it begins.
func readFrame(r io.Reader, limit int64) ([]byte, error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errCutFrame
	} else if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	if header[0] != 0 {
		return nil, notOffered("compressed or otherwise flagged messages", "send them plain")
	}
	if size > limit {
		return nil, web.TooLarge(limit)
	}
	message, err := io.ReadAll(io.LimitReader(r, size)) // which grows with what comes, not with what is announced
	if err != nil {
		return nil, err
	}
	if int64(len(message)) < size {
		return nil, errCutFrame
	}
	return message, nil
}

// frame takes only our own messages, which always encode.
func frame(flags byte, message any) []byte {
	payload, _ := json.Marshal(message)
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload))), payload...)
}

// endFrame ends a stream, well if failure is nil.
func endFrame(failure *rpcError) []byte {
	return frame(flagEnd, struct {
		Error *rpcError `json:"error,omitempty"`
	}{failure})
}

func (c *call) refuseRPC(failure *rpcError) {
	if c.mediaType() == streamType {
		_ = c.Send(http.StatusOK, streamType, endFrame(failure))
	} else {
		_ = c.reply(failure.status, failure)
	}
}
