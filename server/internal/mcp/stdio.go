package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// Serve speaks MCP on a pair of streams, such as stdin and stdout, until in
// or ctx ends. The session has one sandbox, which is closed by then unless the manager keeps state.
func Serve(ctx context.Context, manager *cellar.Manager, in io.Reader, out io.Writer) error {
	parent := ctx
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	bounds := web.DefaultBounds
	tools := newTools(ctx, manager, tenancy.NewToolbox(manager), &bounds)
	tools.stdio = true
	defer tools.close()
	lines := &lineTransport{ctx: ctx, cancel: cancel, out: out, incoming: make(chan jsonrpc.Message), batches: map[jsonrpc.ID]*batch{}}
	go func() { cancel(lines.readAll(bufio.NewReader(in))) }()
	err := tools.server().Run(ctx, lines)
	if err = cmp.Or(context.Cause(ctx), err); err == nil || parent.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("the MCP session broke off: %w", err)
}

// lineTransport carries one JSON-RPC message a line. The SDK's own ends at the first malformed one.
type lineTransport struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	incoming chan jsonrpc.Message

	mu      sync.Mutex
	out     io.Writer
	batches map[jsonrpc.ID]*batch // by the calls that they still wait for
}

// batch gathers the answers to calls that came in one array, as the revision 2025-03-26 allows.
type batch struct {
	calls   int
	answers [][]byte
}

func (l *lineTransport) Connect(context.Context) (mcp.Connection, error) { return l, nil }
func (l *lineTransport) SessionID() string                               { return "" }

func (l *lineTransport) Close() error {
	l.cancel(io.EOF)
	return nil
}

func (l *lineTransport) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-l.incoming:
		return message, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	}
}

func (l *lineTransport) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if answer, is := message.(*jsonrpc.Response); is && l.batches[answer.ID] != nil {
		b := l.batches[answer.ID]
		delete(l.batches, answer.ID)
		if b.answers = append(b.answers, line); len(b.answers) < b.calls {
			return nil
		}
		line = fmt.Appendf(nil, "[%s]", bytes.Join(b.answers, []byte(",")))
	}
	_, err = l.out.Write(append(line, '\n'))
	return err
}

func (l *lineTransport) readAll(in *bufio.Reader) error {
	for l.ctx.Err() == nil {
		line, err := readLine(in)
		if err != nil {
			return err
		}
		messages, err := l.accept(bytes.TrimPrefix(line, []byte("\ufeff")))
		if err != nil {
			return err
		}
		for _, message := range messages {
			select {
			case l.incoming <- message:
			case <-l.ctx.Done():
			}
		}
	}
	return nil
}

// readLine returns the next line. Of one that is too long, it keeps only enough to show that.
func readLine(in *bufio.Reader) (line []byte, err error) {
	for more := true; more && err == nil; {
		var part []byte
		if part, more, err = in.ReadLine(); len(line) <= maxMessage {
			line = append(line, part...)
		}
	}
	return line, err
}

// accept returns a line's messages, or answers the line if it is malformed.
func (l *lineTransport) accept(line []byte) ([]jsonrpc.Message, error) {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil, nil
	}
	messages, isBatch, refusal := parse(line)
	if refusal == nil && !isBatch {
		return messages, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if refusal != nil {
		_, err := l.out.Write(append(refusal, '\n'))
		return nil, err
	}
	b := &batch{}
	for _, message := range messages {
		if call, is := message.(*jsonrpc.Request); is && call.IsCall() && l.batches[call.ID] == nil {
			l.batches[call.ID] = b
			b.calls++
		}
	}
	return messages, nil
}

// parse returns the messages in text, or the JSON-RPC error to answer it with.
func parse(text []byte) (messages []jsonrpc.Message, isBatch bool, refusal []byte) {
	if len(text) > maxMessage {
		return nil, false, refuse(nil, jsonrpc.CodeInvalidRequest, "the message is over 32 MiB: send less at a time")
	} else if !json.Valid(text) {
		return nil, false, refuse(nil, jsonrpc.CodeParseError, "the message is not JSON: send one JSON-RPC message a line")
	}
	if _, err := web.CheckJSON(text, web.AllLevels); err != nil {
		var sent struct{ ID json.RawMessage }
		var id any
		if json.Unmarshal(text, &sent) == nil && len(sent.ID) <= maxGreeting {
			_ = json.Unmarshal(sent.ID, &id)
		}
		return nil, false, refuse(id, jsonrpc.CodeInvalidRequest, err.Error())
	}
	parts := []json.RawMessage{text}
	if isBatch = bytes.TrimSpace(text)[0] == '['; isBatch {
		if parts = nil; len(text) > maxBatch || json.Unmarshal(text, &parts) != nil || len(parts) == 0 {
			return nil, false, refuse(nil, jsonrpc.CodeInvalidRequest, "the batch is empty or over 4 MiB: send each message by itself")
		}
	}
	for _, part := range parts {
		message, err := jsonrpc.DecodeMessage(part)
		if answer, is := message.(*jsonrpc.Response); err != nil || is && answer.Result == nil && answer.Error == nil {
			var sent struct{ ID any }
			_ = json.Unmarshal(text, &sent) // without an id, the answer's is null
			return nil, false, refuse(sent.ID, jsonrpc.CodeInvalidRequest, `the message is not JSON-RPC: send an object with "jsonrpc": "2.0", an id and a method`)
		}
		messages = append(messages, message)
	}
	return messages, isBatch, nil
}

func refuse(id any, code int64, message string) []byte {
	switch id.(type) {
	case string, float64:
	default:
		id = nil
	}
	answer, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": jsonrpc.Error{Code: code, Message: message}})
	return answer
}
