package client

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/cellar/cellar"
)

const (
	// followEvery is how often a sandbox's network is looked up while it has a connection open.
	followEvery = time.Second
	// followGap spaces out the look-ups, however fast code opens connections.
	followGap = 50 * time.Millisecond
)

// follower keeps this host's proxy in step with a network that other hosts can change.
type follower struct {
	look func(context.Context) (cellar.Network, error)

	mu      sync.Mutex
	looked  time.Time
	outcome error
}

// FollowNetwork has the proxy call look before each connection, and while one is
// open. If look fails, the connection is refused or cut. The guest has no say in this.
func (i *Instance) FollowNetwork(look func(context.Context) (cellar.Network, error)) {
	i.network.follower.Store(&follower{look: look})
}

// catchUp applies the network as it was at some moment after since.
func (i *Instance) catchUp(since time.Time) error {
	f := i.network.follower.Load()
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.looked.After(since) {
		return f.outcome
	}
	time.Sleep(followGap - time.Since(f.looked))
	f.looked = time.Now()
	ctx, cancel := context.WithTimeout(i.conn.life, writeTimeout)
	defer cancel()
	network, err := f.look(ctx)
	if err == nil {
		err = i.adoptNetwork(ctx, network)
	}
	f.outcome = err
	return err
}

// adoptNetwork changes only the proxy, as the host that changed the network has told the guest.
func (i *Instance) adoptNetwork(ctx context.Context, network cellar.Network) error {
	i.network.mu.Lock()
	had := i.network.spec.Network
	network.PackageIndex = network.PackageIndex && i.network.options.Index != nil
	i.network.mu.Unlock()
	if slices.Equal(had.Allow, network.Allow) && slices.Equal(had.AllowPrivate, network.AllowPrivate) &&
		had.PackageIndex == network.PackageIndex && had.NPM == network.NPM {
		return nil
	}
	if _, err := i.changeProxy(func(spec *cellar.Spec) { spec.Network = network }); err != nil {
		return err
	}
	return i.RenewTrust(ctx)
}

func (i *Instance) keepUp(ctx context.Context, connection io.Closer) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(followEvery):
			if i.catchUp(time.Now().Add(-followEvery/2)) != nil {
				_ = connection.Close()
			}
		}
	}
}
