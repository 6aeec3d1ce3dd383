package client

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// offers refuses a feature that came with protocol 2 if the guest is older.
func (i *Instance) offers(feature cellar.Feature) error {
	if i.conn.protocol > 1 {
		return nil
	}
	return fmt.Errorf("%w: an earlier release of Cellar started this sandbox, so it does not offer %q: make a new one", cellar.ErrUnsupported, feature)
}

// Dial implements [cellar.Instance].
func (i *Instance) Dial(ctx context.Context, port int) (net.Conn, error) {
	if err := i.offers(cellar.FeaturePorts); err != nil {
		return nil, err
	}
	_, handOver := i.conn.stream.(FileReceiver)
	call, err := i.conn.start(wire.Ask(wire.Dial{Port: port, HandOver: handOver}, ""), streamBacklog, nil)
	if err != nil {
		return nil, err
	}
	f, err := call.next(ctx.Done())
	switch {
	case errors.Is(err, errAborted):
		err = ctx.Err()
	case err != nil:
	case f.Kind == wire.Data:
		return newTunnel(call), nil
	case f.Kind == wire.Open:
		return call.handedOver()
	default:
		if err = wire.DecodeReply(f.Payload, nil); err == nil {
			err = wire.ErrMalformed
		}
	}
	call.release()
	return nil, err
}

// Resize implements [cellar.Instance].
func (i *Instance) Resize(ctx context.Context, pid int, size cellar.TerminalSize) error {
	return i.request(ctx, wire.Resize{PID: pid, TerminalSize: size}, nil)
}
