//go:build unix

package boot_test

import (
	"archive/zip"
	"bytes"
	"compress/zlib"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
)

// releasedPlan is what a server of protocol 1 put in a pod's spec, beside the guest.
const releasedPlan = `{"guest":"ROOT/opt/cellar/guest","prefixes":[],"preload":[],"detached":true,"processes":0,"env":{"HOME":"ROOT/home/user"},
"supervisor":{"layer":"ROOT/opt/cellar/venv","mounts":[],"start_kernel":true,"ttl":300,"listen":"ROOT/opt/cellar/supervisor",
"roots":{".":"ROOT/workspace","/tmp":"ROOT/tmp","/home/user":"ROOT/home/user"}}}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startReleased starts the stored guest of protocol 1 as its pods did, and attaches as this version does.
func startReleased(t *testing.T, b boot.Bootstrap) *client.Instance {
	archive, err := zip.OpenReader("testdata/protocol-1.zip")
	must(t, err)
	defer func() { _ = archive.Close() }()
	files := map[string]string{}
	for _, file := range archive.File {
		if content, err := fs.ReadFile(archive, file.Name); err == nil { // a folder has none
			files[file.Name] = string(content)
		}
	}
	var packed bytes.Buffer
	compressor := zlib.NewWriter(&packed)
	must(t, json.NewEncoder(compressor).Encode([]any{json.RawMessage(strings.ReplaceAll(releasedPlan, "ROOT", b.Root)), files}))
	must(t, compressor.Close())
	variable := "CELLAR_BOOTSTRAP=" + base64.StdEncoding.EncodeToString(packed.Bytes())
	supervisor, _ := launch(t, []string{"env", variable, b.Environment.Python, "-B", "-c", files["bootstrap.py"]})
	stream, _ := launch(t, b.AttachCommand(false))
	instance, err := client.Connect(t.Context(), stream)
	must(t, err)
	must(t, instance.Configure(t.Context(), cellar.Spec{Limits: cellar.DefaultLimits()}, client.Options{}))
	t.Cleanup(func() {
		_ = instance.KeepTTL(context.Background(), -1)
		<-supervisor.exited
	})
	return instance
}

func TestAGuestOfProtocol1IsStillServed(t *testing.T) {
	ctx, b := t.Context(), newBootstrap(t)
	instance := startReleased(t, b)

	must(t, instance.WriteFile(ctx, "/home/user/a", strings.NewReader("kept")))
	must(t, instance.MoveFile(ctx, "/home/user/a", "/home/user/b"))
	if entries, err := instance.Peek().ListFiles(ctx, "/home/user", 1); err != nil || len(entries) != 1 || entries[0].Size != 4 {
		t.Errorf("got %+v, %v", entries, err)
	}
	if _, err := instance.StatFile(ctx, "absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}

	if _, err := instance.Save(ctx, nil); !errors.Is(err, cellar.ErrUnsupported) {
		t.Errorf("a save gave %v", err)
	}

	var value cellar.Display
	_, err := instance.Execute(ctx, cellar.Execution{
		Kernel: "default", Code: "import os; [open('b').read(), os.environ['A'], 'CELLAR_E2B_FOLDER' in os.environ]",
		Env: map[string]string{"A": "1"}, KernelDir: "~/", JSONForms: true, Output: func(o cellar.Output) { value = o.Display },
	})
	if err != nil || value["text/x-e2b-json"] != `["kept","1",false]` {
		t.Errorf("a cell with options gave %v, %v", value, err)
	}

	_, ports := instance.Dial(ctx, 8000)
	_, terminals := instance.Execute(ctx, cellar.Execution{Shell: true, Terminal: &cellar.TerminalSize{Cols: 1, Rows: 1}})
	_, sessions := instance.Execute(ctx, cellar.Execution{Shell: true, Session: "main"})
	for feature, err := range map[string]error{"ports": ports, "terminals": terminals, "shell_sessions": sessions} {
		if !errors.Is(err, cellar.ErrUnsupported) || !strings.Contains(err.Error(), feature) {
			t.Errorf("%s is not refused by name: %v", feature, err)
		}
	}

	pid := 0
	result, err := instance.Execute(ctx, cellar.Execution{
		Shell: true, Code: "trap 'exit 7' TERM; cat; while :; do sleep 0.01; done", Stdin: strings.NewReader("ready"),
		Started: func(started int) { pid = started },
		Output: func(o cellar.Output) {
			if o.Text == "ready" {
				must(t, instance.Signal(ctx, pid, cellar.SignalTerminate))
			}
		},
	})
	if err != nil || result.ExitCode == nil || *result.ExitCode != 7 {
		t.Errorf("a signalled command gave %+v, %v", result, err)
	}
}
