package tenancy

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// Caller asks the client of the running cell to answer a host function.
type Caller func(ctx context.Context, name string, arguments json.RawMessage) (any, error)

type callerKey struct{}

// WithCaller returns the context for a cell whose client answers host functions.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// ErrNoCaller is what code gets from a host function that no client can answer.
var ErrNoCaller = errors.New("the client is not listening for host functions: it must run the cell with Accept: " + api.EventStream)

// ClientFunction returns a function that the client of the calling cell answers.
func ClientFunction(name, description string, schema json.RawMessage) cellar.Function {
	return cellar.Function{Name: name, Description: description, Schema: schema, Call: func(ctx context.Context, arguments json.RawMessage) (any, error) {
		if caller, ok := ctx.Value(callerKey{}).(Caller); ok {
			return caller(ctx, name, arguments)
		}
		return nil, ErrNoCaller
	}}
}

// revise holds the spec of a snapshot, or of a sandbox that an earlier server saved, to what a request could ask for today.
func (t *Tenant) revise(spec cellar.Spec) (cellar.Spec, error) {
	for i, function := range spec.Functions {
		spec.Functions[i] = ClientFunction(function.Name, function.Description, function.Schema)
	}
	l, most := &spec.Limits, &t.Ceiling
	lower(&l.Timeout, most.Timeout)
	lower(&l.ShellTimeout, most.ShellTimeout)
	lower(&l.TTL, most.TTL)
	lower(&l.MaxLife, most.MaxLife)
	lower(&l.Memory, most.Memory)
	lower(&l.Disk, most.Disk)
	lower(&l.Processes, most.Processes)
	lower(&l.CPUs, most.CPUs)
	lower(&l.Code, most.Code)
	lower(&l.Output, most.Output)
	lower(&l.Displays, most.Displays)
	lower(&l.FileContents, most.FileContents)
	if spec.Network.Only { // it was narrowed from what the operator allowed then
		var err error
		if spec.Network, _, err = t.Manager.Spec().Network.Narrow(spec.Network); err != nil {
			return spec, err
		}
	}
	return spec, t.CheckEnvironment(spec.Environment)
}

func lower[T ~int | ~int64 | ~float64](limit *T, ceiling T) {
	if ceiling > 0 {
		*limit = min(*limit, ceiling)
	}
}
