package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	savesClients = 4

	// Both cells give the conversation that the variables belong to, and the turns that they and the file have had.
	turnCell = `import pandas as pd
if "df" not in globals():
    df = pd.DataFrame({"city": ["Oslo", "Rome"] * 50, "owner": %d, "turns": 0})
with open("turns", "a") as file:
    found = int(df["owner"].max()), int(df.groupby("city")["turns"].max()["Oslo"]), file.tell()
    file.write(".")
df["turns"] += 1
found`
	lookCell = `import os
int(df["owner"].max()), int(df["turns"].max()), os.path.getsize("turns")`
)

func savesMemory(s *soak) int64 { return int64(s.scaled(2048, 640)) * mib }

var savesSection = section{
	name:     "saves",
	limit:    90 * time.Minute,
	needs:    func(s *soak) room { return room{memory: savesMemory(s), processes: 1200, descriptors: 1000} },
	flags:    func(*soak) []string { return []string{"--preload=pandas"} },
	confines: func(s *soak) confines { return confines{memory: savesMemory(s), state: true} },
	run:      runSaves,
}

var (
	errLost   = errors.New("what a snapshot or a pause had saved is lost")
	errUntrue = errors.New("the result is untrue")
)

// conversation is what a client knows of one.
type conversation struct {
	n int
	// These count turns: those that a save has acknowledged, that a result has, and that may have run.
	saved, seen, sent int
	// cut says that a result was lost with its server, so it may have been the one to tell of a loss.
	cut bool
	// snapshots has the turns in each.
	snapshots map[string]int
}

// check takes the result of a turn.
func (c *conversation) check(got result) error {
	var owner, turns, written int
	_, err := fmt.Sscanf(got.Text, "(%d, %d, %d)", &owner, &turns, &written)
	before := *c
	c.seen, c.sent, c.saved, c.cut = turns+1, turns+1, min(c.saved, turns), false
	switch {
	case err == nil && turns < before.saved:
		err = errLost
	case err != nil, got.Status != "ok", owner != c.n, turns != written, turns > before.sent, turns < before.seen && got.State == "kept" && !before.cut:
		err = errUntrue
	default:
		return nil
	}
	return fmt.Errorf("%w: %+v got %+v", err, before, got)
}

// saver holds conversations with a server that is being killed.
type saver struct {
	server             *server
	saving, turns      atomic.Int64
	pauses, snapshots  atomic.Int64
	cutSaves, wentBack atomic.Int64
	refusals           atomic.Int64
	lost, untrue       faults
}

// persist tries again after a kill, and while the server is full.
func (v *saver) persist(ctx context.Context, try func(*client) error) error {
	for deadline := time.Now().Add(3 * patience); ; {
		client := v.server.client()
		err := try(client)
		refusal, answered := errors.AsType[*problem](err)
		if answered && refusal.Code == "full" {
			v.refusals.Add(1)
		} else if err == nil || answered || !client.killed.Load() {
			return err
		}
		if time.Now().After(deadline) || !pause(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

func (v *saver) turn(ctx context.Context, c *conversation) (in *sandbox, err error) {
	err = v.persist(ctx, func(client *client) error {
		if in, err = client.create(ctx, object{"key": fmt.Sprint("saves-", c.n)}); err != nil {
			return err
		}
		got, err := in.run(ctx, fmt.Sprintf(turnCell, c.n))
		if _, answered := errors.AsType[*problem](err); err != nil && !answered {
			c.sent, c.cut = c.sent+1, true
		}
		if err != nil {
			return err
		}
		if got.State != "kept" {
			v.wentBack.Add(1)
		}
		if err := c.check(got); errors.Is(err, errLost) {
			v.lost.add(err)
		} else {
			v.untrue.add(err)
		}
		return nil
	})
	return in, err
}

// talk has a turn, and then pauses, takes a snapshot, or leaves the sandbox to the server.
func (v *saver) talk(ctx context.Context, c *conversation, choice int) error {
	defer v.turns.Add(1)
	in, err := v.turn(ctx, c)
	if err != nil || choice > 1 {
		return err
	}
	v.saving.Add(1)
	defer v.saving.Add(-1)
	var snapshot struct{ ID string }
	if choice == 0 {
		err = in.call(ctx, "POST", "/pause", nil, nil)
	} else {
		err = in.call(ctx, "POST", "/snapshots", object{}, &snapshot)
	}
	switch _, answered := errors.AsType[*problem](err); {
	case err != nil && !answered && in.client.killed.Load():
		v.cutSaves.Add(1)
		return nil
	case err != nil:
		return err
	case choice == 0:
		v.pauses.Add(1)
	default:
		v.snapshots.Add(1)
		c.snapshots[snapshot.ID] = c.seen
	}
	c.saved = c.seen
	return nil
}

// kill spreads its kills over the turns, each soon after a save has begun. A spell of turns without one is left alone.
func (v *saver) kill(ctx context.Context, s *soak, turns int, finished *atomic.Bool) (left []string, err error) {
	random, kills, done := rand.New(rand.NewPCG(s.seed, 0)), s.scaled(40, 1), 0
	for ; done < kills; done++ {
		due := int64((done + 1) * turns / (kills + 1))
		for !finished.Load() && (v.turns.Load() < due || v.saving.Load() == 0) && pause(ctx, time.Millisecond) {
		}
		if finished.Load() || !pause(ctx, time.Duration(random.Int64N(int64(200*time.Millisecond)))) {
			break
		}
		remains, err := v.server.crash(ctx)
		if left = append(left, remains...); err != nil {
			return nil, err
		}
	}
	s.note("kills of the server", float64(done))
	return left, nil
}

func (v *saver) checkSnapshots(ctx context.Context, c *conversation) (failure error) {
	for id, turns := range c.snapshots {
		failure = errors.Join(failure, v.persist(ctx, func(client *client) error {
			made, err := client.create(ctx, object{"snapshot": id})
			if err != nil {
				return err
			}
			defer func() { _ = made.close(ctx) }()
			return made.expect(ctx, lookCell, fmt.Sprintf("(%d, %d, %[2]d)", c.n, turns))
		}))
	}
	return failure
}

func runSaves(ctx context.Context, s *soak, server *server) error {
	const rounds = 2
	v, all := &saver{server: server}, make([]*conversation, s.scaled(2000, 4))
	var disk unix.Statfs_t
	if err := unix.Statfs(server.folder, &disk); err != nil {
		return err
	} else if need, have := uint64(500+20*len(all)), disk.Bavail*uint64(disk.Bsize)/mib; need > have {
		return fmt.Errorf("it needs %d MiB of disk, and there is room for %d: set TMPDIR, or lower -scale", need, have)
	}
	for n := range all {
		all[n] = &conversation{n: n, snapshots: map[string]int{}}
	}
	var finished atomic.Bool
	var failed []string
	talking, stopTalking := context.WithCancel(ctx)
	defer stopTalking()
	talked := make(chan struct{})
	go func() {
		defer close(talked)
		defer finished.Store(true)
		for round := range rounds {
			failed = append(failed, share(talking, savesClients, 0, len(all), func(n int) error { return v.talk(talking, all[n], (n+round)%4) })...)
		}
	}()
	left, err := v.kill(ctx, s, rounds*len(all), &finished)
	if err != nil {
		stopTalking()
	}
	if <-talked; err != nil {
		return err
	}
	// So that all which is checked comes from the disk.
	remains, err := server.crash(ctx)
	if err != nil {
		return err
	}
	output, _ := exec.CommandContext(ctx, "du", "-sm", server.path("state")).Output()
	s.note("MiB in the state folder", float64(leadingNumber(string(output))))
	// Nothing pauses or kills them now, so the server has to make room by itself.
	unanswered := share(ctx, savesClients, 0, len(all), func(n int) error {
		_, err := v.turn(ctx, all[n])
		return err
	})
	var kept struct{ Sandboxes []struct{ State string } }
	if err := server.client().call(ctx, "GET", "/v1/sandboxes", nil, &kept); err != nil {
		return err
	}
	s.atMost("conversations that the server no longer lists", float64(len(all)-len(kept.Sandboxes)), 0)
	s.note("that it has paused to make room", float64(len(slices.DeleteFunc(kept.Sandboxes, func(each struct{ State string }) bool { return each.State != "paused" }))))
	wrongSnapshots := share(ctx, savesClients, 0, len(all), func(n int) error { return v.checkSnapshots(ctx, all[n]) })

	s.note("acknowledged pauses", float64(v.pauses.Load()))
	s.note("acknowledged snapshots", float64(v.snapshots.Load()))
	s.note("pauses and snapshots that a kill cut off", float64(v.cutSaves.Load()))
	s.note("results that told of going back", float64(v.wentBack.Load()))
	s.note("calls refused as full, and tried again", float64(v.refusals.Load()))
	s.none("calls that failed, but not by a kill", failed)
	s.none(fmt.Sprintf("of %d conversations, not answering at the end", len(all)), unanswered)
	s.none("turns lost after a pause or a snapshot was acknowledged", v.lost.list)
	s.none("acknowledged snapshots that are lost or wrong", wrongSnapshots)
	s.none("untrue results, and turns lost without a word", v.untrue.list)
	s.none("left by killed servers", append(left, remains...))
	return ctx.Err()
}
