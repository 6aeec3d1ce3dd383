package main

import (
	"context"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestAKeysSandboxIsKeptForkedAndRolledBack(t *testing.T) {
	t.Setenv("CELLAR_STATE_DIR", t.TempDir())
	fake := &cellartest.Fake{}
	fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		log, _ := call.Sandbox.File("log")
		call.Sandbox.SetFile("log", append(log, call.Code...))
		return cellar.Result{Stdout: string(log) + call.Code + "\n"}, nil
	})
	command := func(args ...string) invocation { return invoke(t, fake, "", args...) }
	command("run", "--key", "k", "-c", "a").exits(0)
	command("sandbox", "snapshot", "k", "start").exits(0)
	command("run", "--key", "k", "-c", "b", "--retention", "7d").prints("ab\n")
	command("sandbox", "fork", "k", "copy").exits(0)
	command("sandbox", "fork", "k", "copy").exits(2, "has a sandbox already")
	command("sandbox", "rollback", "k", "start").exits(0)
	command("run", "--key", "k", "-c", "c").prints("ac\n")
	command("run", "--key", "copy", "-c", "d").prints("abd\n")
	command("run", "--snapshot", "start", "-c", "e").prints("ae\n")
	command("run", "--snapshot", "start", "--key", "k", "-c", "e").exits(2, "has a sandbox already")
	command("run", "-c", "f").prints("f\n")
	hasParts(t, command("snapshot", "list").exits(0).stdout, "start")
	command("sandbox", "pause", "other").exits(2, "no sandbox has")

	command("sandbox", "erase", "k").exits(0)
	command("sandbox", "erase", "copy").exits(0)
	command("sandbox", "list").prints("ID  KEY  STATE  CREATED  EXPIRES\n")
	command("snapshot", "delete", "start").exits(2, "no snapshot")
	command("run", "--key", "large", "--state-quota", "100KiB", "-c", strings.Repeat("a", 200<<10)).exits(1, "cannot save")
}
