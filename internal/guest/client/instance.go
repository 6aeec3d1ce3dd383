// Package client turns any byte stream to a guest into a [cellar.Instance], and trusts nothing that comes over it.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/guest/wire"
)

const maxRefusedHosts = 10

var errClosed = fmt.Errorf("%w", cellar.ErrClosed)

// Features lists what every sandbox with a guest can do.
func Features() []cellar.Feature {
	return []cellar.Feature{
		cellar.FeatureState, cellar.FeatureKernels, cellar.FeatureLanguages, cellar.FeatureWatching, cellar.FeatureStreaming, cellar.FeatureInterrupt, cellar.FeatureShell,
		cellar.FeatureStdin, cellar.FeatureBackground, cellar.FeatureFiles, cellar.FeatureEnv, cellar.FeatureFunctions,
		cellar.FeatureSignals, cellar.FeatureKernelOptions,
		cellar.FeatureTerminals, cellar.FeatureShellSessions, cellar.FeaturePorts, cellar.FeatureTrials,
	}
}

// Instance is a sandbox as seen through its guest. A back end embeds it, and
// adds a Close that destroys what it made.
type Instance struct {
	cellar.UnsupportedInstance
	conn      *conn
	functions *functions // nil without host functions
	network   network
	relay     Relay // takes the place of conn in [Relay.Requests]
	peeking   bool  // set in what Peek returns

	mu      sync.Mutex
	refused []string
}

// Connect takes over a stream to a supervisor and waits for its greeting.
func Connect(ctx context.Context, stream io.ReadWriteCloser) (*Instance, error) {
	c := newConn(stream)
	select {
	case <-c.greeted:
		return &Instance{conn: c}, nil
	case <-c.life.Done():
	case <-ctx.Done():
		c.close(ctx.Err())
	}
	return nil, c.err()
}

// LeftOut names the default preloads that the guest could not import, and why.
func (i *Instance) LeftOut() string { return i.conn.leftOut }

// Options holds what a back end adds to a sandbox's spec.
type Options struct {
	// WatchMemory has the supervisor enforce the memory limit. It needs a PID namespace of its own.
	WatchMemory bool
	// Recovery needs Linux.
	Recovery bool
	// Isolated says that the sandbox has no network of its own.
	Isolated bool
	// Index is served when the spec allows a package index.
	Index *egress.Index
	// Variables names those of the spec that the guest has already, and whose values this host lacks.
	Variables []string
	// Unconfirmed saves Configure a round trip, unless the guest has sockets to
	// open. A guest that cannot apply its settings ends before it reads on.
	Unconfirmed bool
}

// Configure gives a new sandbox its spec.
func (i *Instance) Configure(ctx context.Context, spec cellar.Spec, options Options) error {
	settings, err := i.Serve(spec, options)
	if err != nil {
		return err
	}
	request := wire.Configure{Settings: settings}
	if !options.Unconfirmed || spec.Network.Enabled() || len(spec.Functions) > 0 {
		return i.request(ctx, request, nil)
	}
	request.Unconfirmed = true
	call, err := i.conn.start(wire.Ask(request, ""), wire.Window, nil)
	if err == nil {
		call.abandon()
	}
	return err
}

// Serve sets up the host's side of a spec, and returns the guest's settings for
// it. It is all that a host which attaches to a running sandbox needs.
func (i *Instance) Serve(spec cellar.Spec, options Options) (wire.Settings, error) {
	limits := spec.Limits
	settings := wire.Settings{
		Output: limits.Output, Displays: limits.Displays,
		Recovery: options.Recovery && !spec.NoRecovery, Fresh: spec.FreshInterpreter,
	}
	if options.WatchMemory {
		settings.Memory, settings.StrictMemory = limits.Memory, spec.StrictMemory
	}
	services := map[string]func(*tunnel){"proxy": i.serveProxy}
	if len(spec.Functions) > 0 {
		var err error
		if i.functions, err = newFunctions(i.conn.life, spec.Functions, limits.Timeout); err != nil {
			return settings, err
		}
		services["functions"] = i.functions.serve
		settings.Functions = i.functions.declarations
	}
	// JSON may spell one byte of text with six.
	i.conn.frameLimit.Store(int64(max(baseFrameLimit, limits.Displays, 6*limits.Output+1024)))
	i.conn.mu.Lock()
	i.conn.services = services
	i.conn.mu.Unlock()
	i.network.mu.Lock()
	defer i.network.mu.Unlock()
	i.network.options, i.network.settings = options, settings
	return i.applyNetwork(spec)
}

func (i *Instance) noteRefusal(host, _ string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.refused) < maxRefusedHosts && !slices.Contains(i.refused, host) {
		i.refused = append(i.refused, host)
	}
}

func (i *Instance) takeRefusals() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	refused := i.refused
	i.refused = nil
	return refused
}

// Rehearse runs a typical cell and leaves no trace of it, so that the first
// real one finds its pages already copied.
func (i *Instance) Rehearse(ctx context.Context) error {
	const cell = "\nimport cellar_guest.preload as preload\nprint(end='')\npreload.exercise()"
	limits := cellar.DefaultLimits()
	settings := wire.Settings{Output: limits.Output, Displays: limits.Displays}
	if err := i.request(ctx, wire.Configure{Settings: settings}, nil); err != nil {
		return err
	}
	call, err := i.conn.start(wire.Ask(wire.Rehearse{}, cell), i.replyBacklog(), nil)
	if err != nil {
		return err
	}
	defer call.release()
	return awaitReply(ctx, call, nil)
}

// WriteImage saves a kernel that has only rehearsed. See [wire.WriteImage].
func (i *Instance) WriteImage(ctx context.Context) error {
	return i.request(ctx, wire.WriteImage{}, nil)
}

// LoadImage starts the default kernel from such an image.
func (i *Instance) LoadImage(ctx context.Context) error { return i.request(ctx, wire.LoadImage{}, nil) }

// Err implements [cellar.Instance].
func (i *Instance) Err() error { return i.conn.err() }

// Ended is closed when the connection to the guest is.
func (i *Instance) Ended() <-chan struct{} { return i.conn.life.Done() }

// Detach hangs up. A supervisor that does not listen for other hosts then ends its sandbox.
func (i *Instance) Detach() { i.conn.close(errClosed) }

// Control implements [cellar.Instance].
func (i *Instance) Control(ctx context.Context, kernel string, action cellar.KernelAction) error {
	return i.request(ctx, wire.Control{Action: action, Kernel: kernel}, nil)
}

// KeepTTL has the supervisor end the sandbox by itself once it has been idle for ttl.
func (i *Instance) KeepTTL(ctx context.Context, ttl time.Duration) error {
	return i.request(ctx, wire.Renew{TTL: ttl.Seconds()}, nil)
}

// Inspect implements [cellar.Instance].
func (i *Instance) Inspect(ctx context.Context) (runtime cellar.Runtime, err error) {
	err = i.request(ctx, wire.Inspect{Wanted: []string{"packages"}}, &runtime)
	return runtime, err
}

// Usage implements [cellar.Instance].
func (i *Instance) Usage(ctx context.Context) (cellar.Usage, error) {
	return i.CompleteUsage(ctx, cellar.Usage{})
}

// CompleteUsage asks the guest for only the figures that the host lacks, as it is slow to count memory.
func (i *Instance) CompleteUsage(ctx context.Context, known cellar.Usage) (cellar.Usage, error) {
	wanted := []string{"disk"}
	if known.Memory == 0 {
		wanted = append(wanted, "memory")
	}
	if known.CPUTime == 0 {
		wanted = append(wanted, "cpu_seconds")
	}
	var reply wire.Usage
	err := i.request(ctx, wire.Inspect{Wanted: wanted}, &reply)
	cpu := time.Duration(min(max(reply.CPUSeconds, 0), 1e9) * float64(time.Second))
	return cellar.Usage{Memory: cmp.Or(known.Memory, max(reply.Memory, 0)), Disk: max(reply.Disk, 0), CPUTime: cmp.Or(known.CPUTime, cpu)}, err
}

// replyBacklog is the most that a guest which keeps to its credit can leave
// waiting on a cell: the window, full pipes, a display and the final reports.
func (i *Instance) replyBacklog() int { return 2*int(i.conn.frameLimit.Load()) + 8<<20 }

// request makes a call that has only a reply.
func (i *Instance) request(ctx context.Context, request wire.Message, reply any) error {
	if i.relay != nil {
		return i.relay.request(ctx, request, reply)
	}
	call, err := i.conn.start(wire.Ask(request, ""), wire.Window, nil)
	if err != nil {
		return err
	}
	defer call.release()
	return awaitReply(ctx, call, reply)
}

func awaitReply(ctx context.Context, call *call, reply any) error {
	for {
		f, err := call.next(ctx.Done())
		if errors.Is(err, errAborted) {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		if f.Kind == wire.Done {
			return wire.DecodeReply(f.Payload, reply)
		}
	}
}
