package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	few = 10
	// thinkTime lets spares and standbys be made between timed calls, as they are between a model's.
	thinkTime = 50 * time.Millisecond

	firstCell = `import os, pandas as pd
df = pd.DataFrame({"city": ["Oslo", "Rome"] * 50, "sales": [%d] * 100})
with open("mine", "x") as file: file.write("%[1]d")
len(df)`
	ownStateCell = `int(df.groupby("city")["sales"].max()["Oslo"]), int(open("mine").read())`
)

func crowdSize(s *soak) int { return s.scaled(1000, few+2) }

var crowdSection = section{
	name:  "crowd",
	limit: 20 * time.Minute,
	needs: func(s *soak) room {
		n := int64(crowdSize(s))
		return room{memory: 256*mib + n*15*mib, processes: 100 + 4*n, descriptors: 100 + 2*n}
	},
	flags: func(s *soak) []string {
		return []string{"--preload=pandas", fmt.Sprint("--max-sandboxes=", crowdSize(s))}
	},
	run: runCrowd,
}

// crowd holds the sandboxes, each of which knows its own index.
type crowd []*sandbox

func (c crowd) join(ctx context.Context, client *client, n int) (err error) {
	if c[n], err = client.create(ctx, object{"key": fmt.Sprint("crowd-", n)}); err != nil {
		return err
	}
	return c[n].expect(ctx, fmt.Sprintf(firstCell, n), 100)
}

func (c crowd) ask(ctx context.Context, n int) error {
	return c[n].expect(ctx, ownStateCell, fmt.Sprintf("(%d, %[1]d)", n))
}

// measure times making the last sandbox anew, and a cell in any of the others.
func (c crowd) measure(ctx context.Context, s *soak, client *client) (create, cell latencies, err error) {
	random, last := rand.New(rand.NewPCG(s.seed, 0)), len(c)-1
	for range s.scaled(200, 3) {
		if err := c[last].close(ctx); err != nil {
			return nil, nil, err
		}
		pause(ctx, thinkTime)
		if err := create.time(func() error { return c.join(ctx, client, last) }); err != nil {
			return nil, nil, err
		}
		pause(ctx, thinkTime)
		if err := cell.time(func() error { return c.ask(ctx, random.IntN(last)) }); err != nil {
			return nil, nil, err
		}
	}
	s.note(fmt.Sprintf("create and first cell among %d, median ms", len(c)), create.median())
	s.note(fmt.Sprintf("later cell among %d, median ms", len(c)), cell.median())
	return create, cell, nil
}

// grow adds the sandboxes from first on, and then asks every one for its state.
func (c crowd) grow(ctx context.Context, s *soak, client *client, first int) error {
	if failed := share(ctx, 4, first, len(c), func(n int) error { return c.join(ctx, client, n) }); len(failed) > 0 {
		return fmt.Errorf("%d sandboxes could not be made: %s", len(failed), failed[0])
	}
	wrong := share(ctx, 4, 0, len(c), func(n int) error { return c.ask(ctx, n) })
	s.none(fmt.Sprintf("of %d live sandboxes, not answering with their own state", len(c)), wrong)
	return ctx.Err()
}

func runCrowd(ctx context.Context, s *soak, server *server) error {
	client, all := server.client(), make(crowd, crowdSize(s))
	before, err := server.firstCensus(ctx)
	if err != nil {
		return err
	}
	if err := all[:few].grow(ctx, s, client, 0); err != nil {
		return err
	}
	createFew, cellFew, err := all[:few].measure(ctx, s, client)
	if err != nil {
		return err
	}
	if err := all.grow(ctx, s, client, few); err != nil {
		return err
	}
	createAll, cellAll, err := all.measure(ctx, s, client)
	if err != nil {
		return err
	}
	s.timeRatio("create and first cell, ratio", createAll.median()/createFew.median(), 2)
	s.timeRatio("later cell, ratio", cellAll.median()/cellFew.median(), 2)

	full, err := server.census(ctx)
	if err != nil {
		return err
	}
	for _, name := range []string{processes, serverMemory, cgroupMemory} {
		if _, counted := full[name]; counted {
			s.note("for each sandbox: "+name, (full[name]-before[name])/float64(len(all)))
		}
	}
	var unrefused faults
	_, err = client.create(ctx, object{})
	if refusal, ok := errors.AsType[*problem](err); !ok || refusal.Code != "full" {
		unrefused.add(fmt.Errorf("got %v", err)) //nolint:errorlint // it may be nil
	}
	s.none("sandboxes over the cap, not refused as full", unrefused.list)
	s.none("failures to close", share(ctx, 32, 0, len(all), func(n int) error { return all[n].close(ctx) }))
	delete(before, serverMemory) // Go takes minutes to give back what it has freed
	return s.checkFlat(ctx, server, before, patience)
}
