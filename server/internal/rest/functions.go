package rest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// caller passes calls of host functions to the client of a stream.
func (x *exchange) caller(events *stream) tenancy.Caller {
	tenant := x.Tenant
	return func(ctx context.Context, name string, arguments json.RawMessage) (any, error) {
		id, answers := rand.Text(), make(chan api.Answer, 1)
		x.calls.add(tenant, id, answers)
		defer x.calls.take(tenant, id)
		if err := events.send(api.EventCall, api.Call{ID: id, Name: name, Arguments: arguments}); err != nil {
			return nil, tenancy.ErrNoCaller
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
