package server

import (
	"context"
	"io"

	"github.com/cellar/cellar/internal/allowance"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// Each request has limits of its own, but a tenant may have thousands at once. This file bounds what they hold together.

const (
	// freeBody is the part of each body that is not counted, so that a tenant at its limit can still cancel and answer.
	freeBody = 64 << 10
	// freeResult is the same for a call's displays and file contents, so that an ordinary chart is never left out.
	freeResult = 1 << 20
)

// holdings is what one request has of its tenant's.
type holdings struct {
	body    allowance.Share
	longest int64 // of the bodies that have been read, as a stream of messages has several
	result  *allowance.Share
	refusal error
}

// enter counts the request against a tenant, until leave. It may be called again.
func (x *exchange) enter(a *account) error {
	if x.account != nil {
		return x.held.refusal
	}
	s := x.server
	x.account = a
	x.held.body.Pool, x.held.body.Limit, x.held.body.Free = &a.bodies, s.maxHeldBodies, freeBody
	s.joinResults(a, x.held.result)
	if most := s.maxConnections / 2; a.requests.Add(1) > most && len(s.accounts) > 1 && !x.urgent {
		x.writer.Header().Set("Connection", "close")
		x.held.refusal = api.Full.Errorf("this tenant already has %d requests in progress: wait for some to end", most)
	}
	return x.held.refusal
}

func (x *exchange) leave() {
	if x.account != nil {
		x.account.requests.Add(-1)
		x.held.body.Release()
		x.held.result.Release()
	}
}

// joinResults makes share a part of the tenant's results. An operator's own are not bounded.
func (s *Server) joinResults(a *account, share *allowance.Share) {
	if !a.operator {
		share.Pool, share.Limit, share.Free = &a.results, s.maxHeldResults, freeResult
	}
}

// holdResult gives a share to a call that does not run under its request's context. It lasts as long as ctx.
func (s *Server) holdResult(ctx context.Context, a *account) context.Context {
	share := &allowance.Share{}
	s.joinResults(a, share)
	context.AfterFunc(ctx, share.Release)
	return allowance.Context(ctx, share)
}

// heldBody counts a body that is read into memory against its tenant, until the request ends.
type heldBody struct {
	io.Reader
	x    *exchange
	read int64
}

func (b *heldBody) Read(p []byte) (int, error) {
	held := &b.x.held
	if held.refusal != nil {
		return 0, held.refusal
	}
	n, err := b.Reader.Read(p)
	if b.read += int64(n); b.read > held.longest {
		if !held.body.Take(b.read - held.longest) {
			return n, api.Full.Errorf("this tenant's requests hold over %s of bodies together: wait for some to end, and upload data as files",
				bytesize.Format(held.body.Limit))
		}
		held.longest = b.read
	}
	return n, err
}
