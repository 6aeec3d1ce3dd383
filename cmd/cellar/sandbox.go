package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/terminal"
)

func init() {
	register(newSandboxCommand)
	register(newSnapshotCommand)
}

// stored is one command on what a state folder, a server or a cluster keeps.
type stored struct {
	ctx     context.Context
	manager *cellar.Manager
	out     io.Writer
	notes   io.Writer
}

// newStoredGroup returns a group of commands, and the function that adds one, with its arguments named in use.
func newStoredGroup(shared *sharedFlags, name, short string) (*cobra.Command, func(use, short string, act func(stored, []string) error)) {
	group := &cobra.Command{Use: name, Short: short}
	requireSubcommand(group)
	tenant := group.PersistentFlags().String("tenant", "", "`NAME` of the tenant, for what `cellar serve` stored; its own is default")
	return group, func(use, short string, act func(stored, []string) error) {
		group.AddCommand(&cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
			most := strings.Count(use, " ")
			if least := most - strings.Count(use, "["); len(args) < least || len(args) > most {
				return fmt.Errorf("the arguments do not fit: write `%s %s`", group.CommandPath(), use)
			} else if !shared.keepsSandboxes() {
				return errors.New("there is nowhere to look: give --state-dir, or --backend remote or kubernetes")
			}
			manager, err := openManager(cmd, shared.briefBackendConfig(cmd.ErrOrStderr()), shared.managerConfig())
			if err != nil {
				return err
			}
			defer closeManager(cmd, manager)
			return act(stored{cmd.Context(), manager.Tenant(*tenant, 0), cmd.OutOrStdout(), cmd.ErrOrStderr()}, args)
		}})
	}
}

func newSandboxCommand(shared *sharedFlags) *cobra.Command {
	group, add := newStoredGroup(shared, "sandbox", "List, snapshot, fork, roll back, pause or erase kept sandboxes")
	add("list", "List the sandboxes", func(s stored, _ []string) error {
		infos, err := s.manager.List(s.ctx)
		rows := [][]string{{"ID", "KEY", "STATE", "CREATED", "EXPIRES"}}
		for _, info := range infos {
			state := "running"
			if info.Paused {
				state = "paused"
			}
			rows = append(rows, []string{info.ID, info.Key, state, minute(info.Created), minute(info.Expires)})
		}
		return cmp.Or(err, s.table(rows))
	})
	add("snapshot KEY [NAME]", "Take a snapshot, and print its id", onSandbox(func(s stored, sandbox *cellar.Sandbox, args []string) error {
		snapshot, err := sandbox.Snapshot(s.ctx, strings.Join(args, ""))
		if err != nil {
			return err
		}
		for _, missing := range snapshot.Missing {
			_, _ = fmt.Fprintln(s.notes, "not saved:", terminal.Line(missing))
		}
		return s.table([][]string{{snapshot.ID}})
	}))
	add("fork KEY NEW_KEY", "Give a new key a copy of a sandbox", onSandbox(func(s stored, sandbox *cellar.Sandbox, args []string) error {
		snapshot, err := sandbox.Snapshot(s.ctx, "")
		if err != nil {
			return err
		}
		fork, created, err := s.manager.Open(s.ctx, args[0], cellar.Spec{Snapshot: snapshot.ID})
		if err == nil && !created {
			err = fmt.Errorf("the key %q has a sandbox already: give another, or erase that one", args[0])
		} else if err == nil {
			err = s.table([][]string{{fork.ID()}})
		}
		return errors.Join(err, s.manager.DeleteSnapshot(s.ctx, snapshot.ID))
	}))
	add("rollback KEY SNAPSHOT", "Go back to a snapshot's variables and files", onSandbox(func(s stored, sandbox *cellar.Sandbox, args []string) error {
		return sandbox.Rollback(s.ctx, args[0])
	}))
	add("pause KEY", "Save a sandbox and free its memory", onSandbox(func(s stored, sandbox *cellar.Sandbox, _ []string) error {
		return sandbox.Pause(s.ctx)
	}))
	add("erase KEY", "Delete a key's sandbox, snapshots and lasting workspace", func(s stored, args []string) error {
		if sandbox, err := s.manager.Get(s.ctx, args[0]); err == nil && sandbox.Info().Key == "" {
			return sandbox.Close()
		} else if err == nil {
			args[0] = sandbox.Info().Key
		}
		return s.manager.Erase(s.ctx, args[0])
	})
	return group
}

// onSandbox finds the sandbox whose key or id is the first argument, and never makes one.
func onSandbox(act func(stored, *cellar.Sandbox, []string) error) func(stored, []string) error {
	return func(s stored, args []string) error {
		infos, err := s.manager.List(s.ctx)
		for _, info := range infos {
			if info.ID == args[0] || info.Key != "" && info.Key == args[0] {
				sandbox, err := s.manager.Get(s.ctx, info.ID)
				if err != nil {
					return err
				}
				return act(s, sandbox, args[1:])
			}
		}
		return cmp.Or(err, fmt.Errorf("no sandbox has the key or id %.80q: see `cellar sandbox list`, and --tenant", args[0]))
	}
}

func newSnapshotCommand(shared *sharedFlags) *cobra.Command {
	group, add := newStoredGroup(shared, "snapshot", "List or delete snapshots")
	add("list", "List the snapshots", func(s stored, _ []string) error {
		all, err := s.manager.Snapshots(s.ctx)
		rows := [][]string{{"ID", "NAME", "OF", "SIZE", "CREATED", "EXPIRES"}}
		for _, one := range all {
			rows = append(rows, []string{one.ID, one.Name, cmp.Or(one.Key, one.Sandbox), bytesize.Format(one.Size), minute(one.Created), minute(one.Expires)})
		}
		return cmp.Or(err, s.table(rows))
	})
	add("delete SNAPSHOT", "Delete a snapshot, by id or name", func(s stored, args []string) error {
		return s.manager.DeleteSnapshot(s.ctx, args[0])
	})
	return group
}

func minute(at time.Time) string { return at.Local().Format("2006-01-02 15:04") }

func (s stored) table(rows [][]string) error {
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.ReplaceAll(terminal.Line(cmp.Or(cell, "-")), "\t", " ")
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}
