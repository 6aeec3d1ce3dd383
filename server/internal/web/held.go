package web

import (
	"cmp"
	"context"
	"io"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/server/internal/allowance"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// Each request has limits of its own, but a tenant may have thousands at once. This file bounds what they hold together.

const (
	// FreeBody is the part of each body that is not counted, so that a tenant at its limit can still cancel and answer.
	FreeBody = 64 << 10
	// freeResult is the same for a call's displays and file contents, so that an ordinary chart is never left out.
	freeResult = 1 << 20
	// A tenant with more requests than this in progress gets only FreeBody of that for the next.
	manyRequests = 64
	// connectionCost is about what a connection to a sandbox's port holds: its window of credit, and buffers.
	connectionCost = 512 << 10
	// A large body asks the manager's budget for room step by step, and is held about so many times over once it is decoded.
	bodyStep, bodyCopies = 2 << 20, 4
)

// holdings is what one request holds of its tenant's allowances.
type holdings struct {
	body allowance.Share
	// These are the length and the cost of decoding of the largest messages so far: only one is in memory at a time.
	longest, costliest int64
	result             allowance.Share
}

// growBody raises one of the figures to size, if the tenant has room for that.
func (h *holdings) growBody(figure *int64, size int64) error {
	if size > *figure && !h.body.Take(size-*figure) {
		return api.Full.Errorf("this tenant's requests hold over %s of bodies together: wait for some to end, and upload data as files",
			bytesize.Format(h.body.Limit))
	}
	*figure = max(*figure, size)
	return nil
}

type enterKey struct{}

// OnEnter returns a context whose requests call entered when they turn out to be a tenant's.
func OnEnter(ctx context.Context, entered func()) context.Context {
	return context.WithValue(ctx, enterKey{}, entered)
}

// Enter makes the request a tenant's, and refuses it if that tenant has too many. Call it once.
func (x *Exchange) Enter(tenant *tenancy.Tenant) error {
	site := x.Site
	x.Tenant = tenant
	if entered, ok := x.Ctx.Value(enterKey{}).(func()); ok {
		entered()
	}
	x.held.body.Pool, x.held.body.Limit, x.held.body.Free = &tenant.Bodies, site.MaxHeldBodies, FreeBody
	site.joinResults(tenant, &x.held.result)
	urgent := x.route.Finishing && !x.route.Endless
	if most := site.MaxConnections / 2; tenant.Requests.Add(1) > most && site.Directory.Len() > 1 && !urgent {
		x.Writer.Header().Set("Connection", "close")
		return api.Full.Errorf("this tenant already has %d requests in progress: wait for some to end", most)
	}
	return nil
}

// joinResults makes share a part of the tenant's results. An operator's own are not bounded.
func (s *Site) joinResults(tenant *tenancy.Tenant, share *allowance.Share) {
	if !tenant.Operator {
		share.Pool, share.Limit, share.Free = &tenant.Results, s.MaxHeldResults, freeResult
		if tenant.Requests.Load() > manyRequests {
			share.Free = FreeBody
		}
	}
}

// Reserve is the option that counts a call's text, displays and file contents against the tenant, until the request ends.
func (x *Exchange) Reserve() cellar.Option { return cellar.WithReserve(x.held.result.Take) }

// Judge grades a program, and counts its results in the same way.
func (x *Exchange) Judge(submission cellar.Submission) (*cellar.Judgement, error) {
	submission.Reserve = x.held.result.Take
	return x.Tenant.Judge(x.Ctx, submission)
}

// Reserve is [Exchange.Reserve] for a call that may outlast its request.
func (s *Site) Reserve(tenant *tenancy.Tenant) (option cellar.Option, release func()) {
	share := &allowance.Share{}
	s.joinResults(tenant, share)
	return cellar.WithReserve(share.Take), share.Release
}

// HeldBody is the body, for reading one message of it into memory. What is read
// counts against the tenant until the request ends.
func (x *Exchange) HeldBody() io.Reader { return &heldBody{x: x} }

type heldBody struct {
	x    *Exchange
	read int64
}

func (b *heldBody) Read(p []byte) (int, error) {
	held := &b.x.held
	n, err := b.x.Body.Read(p)
	b.read += int64(n)
	if tenant := b.x.Tenant; tenant != nil && b.read > held.longest && b.read/bodyStep > held.longest/bodyStep {
		if err := tenant.Manager.AwaitMemory(b.x.Ctx, bodyCopies*bodyStep); err != nil {
			return n, err
		}
	}
	return n, cmp.Or(held.growBody(&held.longest, b.read), err)
}

// HoldAnswer counts an answer of size bytes, and what it was made from, against the tenant until the request ends.
// It is for answers that can be asked for again, such as listings.
func (x *Exchange) HoldAnswer(size int) error {
	if !x.held.result.Take(2 * int64(size)) {
		return api.Full.Errorf("this tenant's answers hold over %s together: wait for some to end, or ask for less", bytesize.Format(x.held.result.Limit))
	}
	return nil
}

// HoldConnection counts a connection to a sandbox's port against the tenant until the request ends.
func (x *Exchange) HoldConnection() error {
	if !x.held.result.Take(connectionCost) {
		return api.Full.Errorf("this tenant's answers and connections to ports hold over %s together: close some", bytesize.Format(x.held.result.Limit))
	}
	return nil
}
