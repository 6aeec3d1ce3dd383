package cloudstandin

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cellar/cellar"
)

const workingFolder = "/workspace"

//go:embed testdata/interpreter.py
var interpreterCode string

// Rules says what a service lets code do. By default it can start no process, write only in its working folder,
// and besides that read only Python's files and the system's shared data.
type Rules struct {
	// Processes lets code start them.
	Processes bool `json:"processes"`
	// NoFiles takes the working folder away too.
	NoFiles bool `json:"no_files"`
	// InThread runs code outside the main thread.
	InThread bool `json:"in_thread"`
	// Forgetful gives each call a new interpreter.
	Forgetful bool `json:"forgetful"`
}

// console is what a program printed.
type console struct {
	Out string `json:"msg_out"`
	Err string `json:"msg_err"`
}

// newMachine returns a sandbox whose kernel only passes programs to an interpreter that has nothing of Cellar's.
func (s *Server) newMachine(ctx context.Context, ttl time.Duration) (*cellar.Sandbox, error) {
	machine, _, err := s.machines.Open(ctx, "", cellar.Spec{Limits: cellar.Limits{TTL: ttl}})
	if err != nil {
		return nil, err
	}
	rules, _ := json.Marshal(s.Rules)
	_, err = machine.Run(ctx, fmt.Sprintf(`import json, subprocess, sys
def start():
    return subprocess.Popen([sys.executable, "-c", %[1]q, %[2]q], stdin=-1, stdout=-3, stderr=-1)
def call():
    global python
    python.stdin.write(b"."); python.stdin.flush()
    answered = python.stderr.read(1)
    if not answered or json.loads(%[2]q)["forgetful"]:
        python.kill(); python = start()
    return bool(answered)
python = start()`, interpreterCode, rules))
	if err != nil {
		return nil, errors.Join(err, machine.Close())
	}
	return machine, nil
}

func interpret(ctx context.Context, machine *cellar.Sandbox, code string) (printed console, err error) {
	if err := machine.WriteFile(ctx, "/tmp/program", strings.NewReader(code)); err != nil {
		return printed, err
	}
	result, err := machine.Run(ctx, "call()")
	if err != nil {
		return printed, err
	} else if result.Text != "True" {
		return console{Err: "The interpreter ended, and was restarted."}, nil
	}
	file, err := machine.ReadFile(ctx, "/tmp/console")
	if err != nil {
		return printed, err
	}
	defer func() { _ = file.Close() }()
	err = json.NewDecoder(file).Decode(&printed)
	return printed, err
}
