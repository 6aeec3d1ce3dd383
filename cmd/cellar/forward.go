package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/pipe"
)

// forwards holds each --forward: a port on this machine's loopback, and one in the sandbox.
type forwards [][2]int

func (f *forwards) addFlag(cmd *cobra.Command) {
	cmd.Flags().Var(flagValue{"[LOCAL:]PORT", func(text string) error {
		local, inside, both := strings.Cut(text, ":")
		if !both {
			inside = local
		}
		from, badFrom := strconv.ParseUint(local, 10, 16)
		to, badTo := strconv.ParseUint(inside, 10, 16)
		if badFrom != nil || badTo != nil || to == 0 {
			return errors.New("write it like 8501, or 9000:8501 for another port here, or 0:8501 for a free one")
		}
		*f = append(*f, [2]int{int(from), int(to)})
		return nil
	}}, "forward", "make a port of the sandbox one of this machine's loopback; LOCAL 0 takes a free one")
}

// open forwards the ports until ctx ends, to the sandbox that the key then has.
func (f forwards) open(ctx context.Context, cmd *cobra.Command, manager *cellar.Manager, key string) error {
	if len(f) > 0 && !manager.Capabilities().Has(cellar.FeaturePorts) {
		return fmt.Errorf("the %s back end does not offer %q: drop --forward, or use another", manager.Capabilities().Name, cellar.FeaturePorts)
	}
	for _, ports := range f {
		if ports[0] == ports[1] && manager.Capabilities().Name == "local" { // whose ports are this machine's already
			continue
		}
		address, err := forward(ctx, ports[0], func() (net.Conn, error) {
			sandbox, err := manager.Sandbox(ctx, key)
			if err != nil {
				return nil, err
			}
			return sandbox.Dial(ctx, ports[1])
		})
		if err != nil {
			return fmt.Errorf("%w: give another port here, as in --forward 0:%d", err, ports[1])
		}
		_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "cellar: port %d is at %s\n", ports[1], address)
	}
	return nil
}

func forward(ctx context.Context, port int, dial func() (net.Conn, error)) (address string, _ error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			outside, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				if inside, err := dial(); err == nil {
					pipe.Join(inside, outside)
				} else {
					_ = outside.Close()
				}
			}()
		}
	}()
	return "http://" + listener.Addr().String() + "/", nil
}

// keepUntilDone holds off the sandbox's idle TTL until ctx ends.
func keepUntilDone(ctx context.Context, sandbox *cellar.Sandbox) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(sandbox.Info().Limits.TTL / 3):
		}
		if err := sandbox.Renew(ctx, 0); err != nil && ctx.Err() == nil {
			return err
		}
	}
}
