package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

const digestCell = `import hashlib
digest = hashlib.sha256()
with open("/tmp/big", "rb") as file:
    while piece := file.read(1 << 20): digest.update(piece)
digest.hexdigest()`

// fileSize stays above the bound at any scale, so that a server which held the file would break it.
func fileSize(s *soak) int64 { return int64(s.scaled(500_000_000, 40*mib)) }

var filesSection = section{
	name:  "files",
	limit: 10 * time.Minute,
	needs: func(s *soak) room { return room{memory: 256*mib + fileSize(s), processes: 100, descriptors: 100} },
	flags: func(*soak) []string { return nil },
	run:   runFiles,
}

// A door is one way for the file /tmp/big into and out of a new sandbox.
type door struct {
	name string
	open func(context.Context, *client) (*transfer, error)
}

type transfer struct {
	*sandbox
	upload   func(io.Reader) error
	download func(io.Writer) error
}

var doors = []door{{"Cellar's API", openOwnDoor}, {"E2B's, as bytes", e2bDoor(asBytes)}, {"E2B's, as a form", e2bDoor(asForm)}}

// stream is call for bodies of any size, which only the section's limit bounds.
func (c *client) stream(ctx context.Context, method, path string, from io.Reader, to io.Writer, headers ...string) error {
	response, err := c.send(ctx, method, path, from, headers...)
	if err != nil {
		return err
	}
	return receive(response, to)
}

func openOwnDoor(ctx context.Context, c *client) (*transfer, error) {
	made, err := c.create(ctx, object{})
	return &transfer{
		sandbox: made,
		upload: func(from io.Reader) error {
			return c.stream(ctx, "PUT", made.path("/files/%2Ftmp/big"), from, io.Discard)
		},
		download: func(to io.Writer) error { return c.stream(ctx, "GET", made.path("/files/%2Ftmp/big"), nil, to) },
	}, err
}

func (d door) pass(ctx context.Context, s *soak, server *server) error {
	t, err := d.open(ctx, server.client())
	if err != nil {
		return err
	}
	growth, err := server.watchGrowth()
	if err != nil {
		return err
	}
	sent, received := sha256.New(), sha256.New()
	var took latencies
	content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{byte(s.seed)}), fileSize(s)), sent)
	if err := took.time(func() error { return t.upload(content) }); err != nil {
		return err
	}
	if err := took.time(func() error { return t.download(received) }); err != nil {
		return err
	}
	var damaged faults
	damaged.add(t.expect(ctx, digestCell, fmt.Sprintf("'%x'", sent.Sum(nil))))
	if got, want := received.Sum(nil), sent.Sum(nil); string(got) != string(want) {
		damaged.add(fmt.Errorf("%x came out, and %x went in", got, want))
	}
	megabytes := float64(fileSize(s)) / 1e6
	s.printf("%.0f MB by %s, in at %.0f MB/s and out at %.0f MB/s:\n", megabytes, d.name, 1000*megabytes/took[0], 1000*megabytes/took[1])
	s.none("  copies that differ, inside or back outside", damaged.list)
	s.atMost("  the server's peak growth, MiB", growth(), 32)
	return t.close(ctx)
}

func runFiles(ctx context.Context, s *soak, server *server) error {
	before, err := server.firstCensus(ctx)
	if err != nil {
		return err
	}
	for _, each := range doors {
		if err := each.pass(ctx, s, server); err != nil {
			return fmt.Errorf("%s: %w", each.name, err)
		}
	}
	return s.checkFlat(ctx, server, before, patience)
}
