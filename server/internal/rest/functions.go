package rest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
)

var errNoStream = errors.New("the client is not listening for host functions: it must run the cell with Accept: " + api.EventStream)

// clientFunction returns a function that the client of the calling cell answers.
func (s *service) clientFunction(tenant *tenancy.Tenant, declared api.Function) cellar.Function {
	call := func(ctx context.Context, arguments json.RawMessage) (any, error) {
		events, ok := ctx.Value(streamKey{}).(*stream)
		if !ok {
			return nil, errNoStream
		}
		id, answers := rand.Text(), make(chan api.Answer, 1)
		s.calls.add(tenant, id, answers)
		defer s.calls.take(tenant, id)
		if err := events.send(api.EventCall, api.Call{ID: id, Name: declared.Name, Arguments: arguments}); err != nil {
			return nil, errNoStream
		}
		select {
		case answer := <-answers:
			if answer.Error != nil {
				return nil, errors.New(*answer.Error)
			}
			return answer.Result, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return cellar.Function{Name: declared.Name, Description: declared.Description, Schema: declared.Schema, Call: call}
}

func answerCall(x *exchange, answer api.Answer) (nothing, error) {
	id := x.Request.PathValue("call")
	answers, ok := x.calls.take(x.Tenant, id)
	if !ok {
		return nothing{}, api.NotRunning.Errorf("nothing waits for call %.70q: it has been answered, or its cell has ended", id)
	}
	answers <- answer
	return nothing{}, nil
}
