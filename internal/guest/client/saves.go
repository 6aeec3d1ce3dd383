package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

const (
	// maxPartSize also bounds a manifest.
	maxPartSize = 64 << 20
	// maxPartLines bounds the parts that one call may add, keep or open.
	maxPartLines = 500_000
	maxNames     = 1000
	// partsTimeout is how long a guest may be silent in a save or a restore.
	partsTimeout = 6 * time.Minute
	nameLength   = 64
)

var errSilent = fmt.Errorf("the sandbox did not answer within %v", partsTimeout)

// MappableParts are parts on a read-only mount. The guest gets the files themselves, so all
// sandboxes share their pages. The connection's stream must be a [FileSender].
type MappableParts struct{ cellar.PartReader }

// TemplateParts lets a guest take the parts of its template's memory from the store, without sending them again.
type TemplateParts struct {
	cellar.PartWriter
	// Names are from the template, which runs no one's code. A guest gets no other part by knowing its checksum.
	Names []string
}

func (t TemplateParts) share(name string) bool {
	store, ok := t.PartWriter.(interface{ Share(name string) bool })
	return ok && slices.Contains(t.Names, name) && store.Share(name)
}

// FileSender is a stream that can pass a descriptor along with bytes.
type FileSender interface {
	WriteWithFile(p []byte, file *os.File) error
}

// Save implements [cellar.Instance].
func (i *Instance) Save(ctx context.Context, parts cellar.PartWriter) (saved cellar.Saved, err error) {
	losses, err := i.exchangeParts(ctx, wire.Save{}, nil, func(stream *partStream, verb, argument string) error {
		if verb == "keep" && isPartName(argument) {
			return parts.Keep(argument)
		} else if verb == "share" && isPartName(argument) {
			if template, ok := parts.(TemplateParts); !ok || !template.share(argument) {
				argument = strings.Repeat(" ", nameLength)
			}
			return stream.send([]byte(argument + "\n"))
		}
		size, err := strconv.ParseInt(argument, 10, 64)
		if err != nil || size < 0 || saved.Manifest != nil || verb != "add" && verb != "manifest" {
			return wire.ErrMalformed
		} else if size > maxPartSize {
			return fmt.Errorf("it needs a part or a manifest of %d bytes, over the limit of %d", size, maxPartSize)
		}
		content, name := &exactly{stream.lines, size}, strings.Repeat(" ", nameLength)
		if verb == "add" {
			name, err = parts.Add(content)
		} else {
			saved.Manifest, err = io.ReadAll(content)
		}
		if err != nil {
			return err
		}
		return stream.send([]byte(name + "\n"))
	})
	if err == nil && len(saved.Manifest) == 0 {
		err = wire.ErrMalformed
	}
	if err != nil {
		return cellar.Saved{}, err
	}
	saved.Missing, saved.Commands, saved.Busy, saved.FileBytes = losses.Missing, losses.Commands, losses.Busy, losses.FileBytes
	return saved, nil
}

// Restore implements [cellar.Instance].
func (i *Instance) Restore(ctx context.Context, saved cellar.Saved, parts cellar.PartReader) ([]string, error) {
	return i.restore(ctx, wire.Restore{KeepWorkspace: saved.KeepWorkspace}, saved.Manifest, parts)
}

// Freeze implements [cellar.Instance].
func (i *Instance) Freeze(ctx context.Context) error {
	if err := i.needSaves(); err != nil {
		return err
	}
	return i.request(ctx, wire.Freeze{}, nil)
}

// Thaw implements [cellar.Instance].
func (i *Instance) Thaw(ctx context.Context, saved cellar.Saved, parts cellar.PartReader) ([]string, error) {
	return i.restore(ctx, wire.Restore{Thaw: true}, saved.Manifest, parts)
}

func (i *Instance) restore(ctx context.Context, request wire.Restore, manifest []byte, parts cellar.PartReader) ([]string, error) {
	request.Size = len(manifest)
	_, request.Mapped = parts.(MappableParts)
	losses, err := i.exchangeParts(ctx, request, manifest, func(stream *partStream, verb, name string) error {
		if verb != "open" || !isPartName(name) {
			return wire.ErrMalformed
		}
		part, err := parts.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = part.Close() }()
		info, err := part.Stat()
		if err != nil {
			return err
		}
		size := binary.BigEndian.AppendUint64(nil, uint64(info.Size()))
		if request.Mapped {
			return i.conn.writeWith(wire.Frame{Kind: wire.Data, Call: stream.call.id, Payload: size}, part)
		}
		if err := stream.send(size); err != nil {
			return err
		}
		return sendAll(stream.ctx.Done(), stream.call, &exactly{io.NewSectionReader(part, 0, info.Size()), info.Size()})
	})
	return losses.Missing, err
}

func (i *Instance) needSaves() error {
	if i.conn == nil || i.conn.protocol < 2 {
		return fmt.Errorf("%w: this sandbox's guest cannot be saved or restored: make a new sandbox", cellar.ErrUnsupported)
	}
	return nil
}

// exchangeParts makes a call that begins with first, and serves each line that the guest sends until it replies.
func (i *Instance) exchangeParts(
	ctx context.Context, request wire.Message, first []byte, serve func(stream *partStream, verb, argument string) error,
) (losses wire.Losses, err error) {
	if err := cmp.Or(ctx.Err(), i.needSaves()); err != nil {
		return losses, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	call, err := i.conn.start(wire.Ask(request, ""), wire.Window*4, nil)
	if err != nil {
		return losses, err
	}
	defer call.release()
	stream := &partStream{ctx: ctx, call: call, silence: time.AfterFunc(partsTimeout, func() { cancel(errSilent) })}
	defer stream.silence.Stop()
	stream.lines = bufio.NewReader(stream)
	err = stream.send(first)
	for count := 0; err == nil; count++ {
		var line []byte
		if line, err = stream.lines.ReadSlice('\n'); errors.Is(err, bufio.ErrBufferFull) || count > maxPartLines {
			err = wire.ErrMalformed
		} else if err == nil {
			verb, argument, _ := strings.Cut(string(line[:len(line)-1]), " ")
			err = serve(stream, verb, argument)
		}
	}
	if errors.Is(err, errDone) { // its reply says why it takes no more
		_, _ = io.Copy(io.Discard, stream)
		err = wire.ErrMalformed
	}
	switch {
	case stream.reply != nil:
		// Only a refusal may cut a part short.
		if refusal := wire.DecodeReply(stream.reply, &losses); refusal != nil || err != io.EOF { //nolint:errorlint // the end of the lines
			return wire.Losses{}, cmp.Or(refusal, err)
		}
		losses.Missing, losses.Commands = printable(losses.Missing), printable(losses.Commands)
		return losses, nil
	case ctx.Err() != nil:
		return losses, context.Cause(ctx)
	}
	return losses, err
}

func printable(names []string) (shown []string) {
	for _, name := range names[:min(len(names), maxNames)] {
		shown = append(shown, wire.Printable(name))
	}
	return shown
}

func isPartName(name string) bool {
	return len(name) == nameLength && strings.Trim(name, "0123456789abcdef") == ""
}

// partStream is a call's data, which ends at the guest's reply.
type partStream struct {
	ctx     context.Context
	call    *call
	lines   *bufio.Reader
	silence *time.Timer
	unread  []byte
	reply   []byte
}

func (s *partStream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		if s.reply != nil {
			return 0, io.EOF
		} else if err := s.ctx.Err(); err != nil {
			return 0, err
		}
		switch f, err := s.call.next(s.ctx.Done()); {
		case err != nil:
			return 0, err
		case f.Kind == wire.Done:
			s.reply = append([]byte{}, f.Payload...)
		case f.Kind == wire.Data && len(f.Payload) > 0:
			s.unread = f.Payload
			s.silence.Reset(partsTimeout)
		default:
			return 0, wire.ErrMalformed
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *partStream) send(data []byte) error {
	_, err := s.call.sendData(s.ctx.Done(), data)
	return err
}

// exactly is io.LimitReader, except that an early end is an error.
type exactly struct {
	source io.Reader
	left   int64
}

func (e *exactly) Read(p []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.source.Read(p[:min(int64(len(p)), e.left)])
	if e.left -= int64(n); err == io.EOF && e.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
