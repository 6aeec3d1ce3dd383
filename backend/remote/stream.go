package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/python/bundle"
)

// maxFunctionResult is the limit that [cellar.Function] states.
const maxFunctionResult = 4 << 20

// stream follows one execution's server-sent events.
type stream struct {
	*instance
	execution *cellar.Execution
	id        string
}

// follow makes the request under requestCtx, and runs host functions under ctx.
func (s *stream) follow(ctx, requestCtx context.Context, path string, body any, result *cellar.Result) error {
	response, err := s.client.send(requestCtx, http.MethodPost, path, body, api.EventStream)
	if err != nil {
		return err
	}
	defer finish(response)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limited := &io.LimitedReader{R: response.Body}
	events := bufio.NewReader(limited)
	for {
		limited.N = maxAnswer
		name, data, err := nextEvent(events)
		if err != nil {
			return err
		}
		switch name {
		case api.EventResult:
			return json.Unmarshal(data, result)
		case api.EventError:
			problem := &api.Problem{}
			return cmp.Or(json.Unmarshal(data, problem), error(problem))
		}
		if err := s.handle(ctx, name, data); err != nil {
			return err
		}
	}
}

// nextEvent relies on the server's promise that an event has one line of data.
func nextEvent(events *bufio.Reader) (name string, data []byte, err error) {
	for {
		line, err := events.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return "", nil, err
		}
		switch field, value, _ := bytes.Cut(line, []byte(":")); string(field) {
		case "event":
			name = string(bytes.TrimSpace(value))
		case "data":
			return name, value, nil
		}
	}
}

func (s *stream) handle(ctx context.Context, name string, data []byte) error {
	switch kind := cellar.OutputKind(name); kind {
	case cellar.OutputStdout, cellar.OutputStderr, cellar.OutputDisplay, cellar.OutputValue, cellar.OutputClear:
		var output struct {
			api.Output
			Display bundle.Forms `json:"display"`
		}
		if err := json.Unmarshal(data, &output); err != nil {
			return err
		}
		s.execution.Output(cellar.Output{Kind: kind, Text: output.Text, Display: output.Display.Display(), DisplayID: output.DisplayID, Update: output.Update})
	case api.EventCall:
		var call api.Call
		if err := json.Unmarshal(data, &call); err != nil {
			return err
		}
		go s.answer(ctx, call)
	case api.EventStdin:
		if stdin := s.execution.Stdin; stdin != nil {
			// If this fails, the server stops the command, or its timeout does.
			go func() { _ = s.client.call(ctx, http.MethodPut, "/v1/executions/"+s.id+"/stdin", stdin, nil) }()
		}
	}
	return nil
}

func (s *stream) answer(ctx context.Context, call api.Call) {
	var answer api.Answer
	var err error
	if answer.Result, err = s.invoke(ctx, call); err != nil {
		answer = api.Answer{Error: new(fmt.Sprintf("%.65536s", err))}
	}
	// If this fails, the cell waits until its timeout.
	_ = s.client.call(ctx, http.MethodPost, "/v1/calls/"+escape(call.ID), answer, nil)
}

func (s *stream) invoke(ctx context.Context, call api.Call) (encoded json.RawMessage, err error) {
	i := slices.IndexFunc(s.spec.Functions, func(function cellar.Function) bool { return function.Name == call.Name })
	if i < 0 {
		return nil, fmt.Errorf("this process has no host function %.64q", call.Name)
	}
	defer func() {
		if problem := recover(); problem != nil { // which is not for the sandbox's eyes
			slog.ErrorContext(ctx, "a host function panicked", "function", call.Name, "panic", problem, "stack", string(debug.Stack()))
			err = errors.New("it failed with a panic on the host")
		}
	}()
	value, err := s.spec.Functions[i].Call(ctx, call.Arguments)
	if err != nil {
		return nil, err
	}
	if encoded, err = json.Marshal(value); err != nil {
		return nil, fmt.Errorf("the host function's result is not JSON: %w", err)
	}
	if len(encoded) > maxFunctionResult {
		return nil, errors.New("the host function's result is over the limit of 4 MiB")
	}
	return encoded, nil
}
