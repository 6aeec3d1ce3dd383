package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/python/pysig"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/jsonshape"
)

const (
	maxFunctionBytes = 4 << 20 // each way
	maxFunctionCalls = 64      // in progress for one sandbox, abandoned ones included
	maxArgumentDepth = 128
	manyValues       = 1000
)

// checkingMany is held, for all sandboxes, over arguments with manyValues. Decoded, they can take fifty times their size.
var checkingMany sync.Mutex

// functions answers a sandbox's calls to host functions. A tunnel carries one
// line of JSON each way for each call.
type functions struct {
	life         context.Context
	timeout      time.Duration
	byName       map[string]function
	declarations []wire.Function
	slots        chan struct{}

	mu    sync.Mutex
	cells map[string]context.Context // of the running cell, by kernel
}

type function struct {
	cellar.Function
	schema *jsonschema.Resolved
}

func newFunctions(life context.Context, given []cellar.Function, timeout time.Duration) (*functions, error) {
	f := &functions{
		life: life, timeout: timeout, byName: map[string]function{},
		slots: make(chan struct{}, maxFunctionCalls), cells: map[string]context.Context{},
	}
	for _, each := range given {
		parameters, err := pysig.Parameters(each.Schema)
		var schema jsonschema.Schema
		if err == nil && len(each.Schema) > 0 {
			err = json.Unmarshal(each.Schema, &schema)
		}
		if err == nil {
			err = checkSteps(each.Schema, 1)
		}
		var resolved *jsonschema.Resolved
		if err == nil {
			resolved, err = schema.Resolve(nil) // with no loader, it fetches nothing
		}
		if err != nil {
			return nil, fmt.Errorf("%w: the schema of host function %q: %w", cellar.ErrInvalid, each.Name, err)
		}
		f.byName[each.Name] = function{each, resolved}
		f.declarations = append(f.declarations, wire.Function{Name: each.Name, Description: each.Description, Parameters: parameters})
	}
	return f, nil
}

// during gives the kernel's calls the values of its cell's context, until end cancels them.
func (f *functions) during(ctx context.Context, kernel string) (end func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	f.mu.Lock()
	f.cells[kernel] = ctx
	f.mu.Unlock()
	return func() {
		cancel()
		f.mu.Lock()
		if f.cells[kernel] == ctx {
			delete(f.cells, kernel)
		}
		f.mu.Unlock()
	}
}

func (f *functions) serve(t *tunnel) {
	// The reader stays free during a call, to see the caller hang up.
	connected, hangUp := context.WithCancel(f.life)
	defer hangUp()
	lines := bufio.NewScanner(t)
	lines.Buffer(nil, maxFunctionBytes+2)
	turn, sending := make(chan struct{}, 1), make(chan struct{}, 1)
	for lines.Scan() {
		line := append([]byte(nil), lines.Bytes()...)
		select {
		case turn <- struct{}{}:
		default:
			return // it did not wait for its answer
		}
		go func() {
			reply := f.answer(connected, line)
			sending <- struct{}{} // first, or answers that are never read would pile up
			<-turn
			_, _ = t.Write(append(reply, '\n'))
			<-sending
		}()
	}
}

func (f *functions) answer(connected context.Context, line []byte) []byte {
	reply, err := f.call(connected, line)
	if err == nil && len(reply) > maxFunctionBytes {
		err = fmt.Errorf("the result takes %d bytes, over the limit of 4 MiB: ask for less", len(reply))
	}
	if err != nil {
		message, _ := clip.Middle(err.Error(), 4096)
		reply, _ = json.Marshal(map[string]string{"error": message}) // a string always encodes
	}
	return reply
}

func (f *functions) call(connected context.Context, line []byte) (reply []byte, err error) {
	var request struct {
		Name, Kernel string
		Arguments    json.RawMessage
	}
	if json.Unmarshal(line, &request) != nil {
		return nil, errors.New("the call is malformed")
	}
	called, ok := f.byName[request.Name]
	if !ok {
		return nil, errors.New("there is no such host function")
	}
	if err = called.check(request.Arguments); err != nil {
		return nil, fmt.Errorf("the arguments do not fit %s: %w", called.Signature(), err)
	}

	f.mu.Lock()
	ctx := f.cells[request.Kernel]
	f.mu.Unlock()
	var cancel context.CancelFunc
	if ctx == nil { // a thread, between cells
		ctx, cancel = context.WithTimeout(f.life, f.timeout)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	defer context.AfterFunc(connected, cancel)()
	select {
	case f.slots <- struct{}{}:
		defer func() { <-f.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	defer func() {
		if problem := recover(); problem != nil {
			// A panic's value was not written for the sandbox's eyes.
			slog.ErrorContext(ctx, "a host function panicked", "function", called.Name, "panic", problem, "stack", string(debug.Stack()))
			reply, err = nil, errors.New("it failed with a panic on the host")
		}
	}()
	result, err := called.Call(ctx, request.Arguments)
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // or a page would count six times towards the limit
	if err := encoder.Encode(map[string]any{"result": result}); err != nil {
		return nil, fmt.Errorf("the result is not JSON: %w", err)
	}
	return bytes.TrimSpace(encoded.Bytes()), nil
}

// check holds arguments to the schema, in the sense that the function will read them in.
func (f function) check(arguments json.RawMessage) error {
	shape := jsonshape.Of(arguments, maxArgumentDepth+1)
	if shape.Depth > maxArgumentDepth {
		return fmt.Errorf("they are nested over %d levels deep", maxArgumentDepth)
	}
	if err := checkSteps(f.Schema, shape.Depth); err != nil {
		return fmt.Errorf("they are nested too deeply for the schema: %w", err)
	}
	if shape.Values > manyValues {
		checkingMany.Lock()
		defer checkingMany.Unlock()
	}
	var values map[string]any
	if json.Unmarshal(arguments, &values) != nil || values == nil {
		return errors.New("they are not an object")
	}
	// encoding/json matches names in any case, so an unchecked "ID" could stand in for a checked "id".
	for name := range values {
		if _, declared := f.schema.Schema().Properties[name]; !declared {
			return fmt.Errorf("there is no parameter %.64q", name)
		}
	}
	return f.schema.Validate(values)
}
