package server

import (
	"io"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/bytesize"
)

// freeBody is the part of each body that is not counted, so that a tenant at its limit can still cancel and answer.
const freeBody = 64 << 10

// heldBody counts a body that is read into memory against its tenant, until the request ends.
// Each body has a limit of its own, but thousands of them can wait for one kernel.
type heldBody struct {
	io.Reader
	x    *exchange
	read int64
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.read += int64(n)
	x := b.x
	if growth := b.read - freeBody - x.held; growth > 0 && x.account != nil {
		x.held += growth
		if all := x.account.held.Add(growth); all > x.server.maxHeldBodies && all > x.held {
			return n, api.Full.Errorf("this tenant's requests hold over %s of bodies together: wait for some to end, and upload data as files",
				bytesize.Format(x.server.maxHeldBodies))
		}
	}
	return n, err
}

func (x *exchange) releaseBody() {
	if x.held > 0 {
		x.account.held.Add(-x.held)
	}
}
