package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// facts describes a surface in lines, such as "cellar run --json is bool". Each
// released line must stay, and new ones are free. The exception is a line
// "SUBJECT needs THING": it may go, and may be new only if its subject is.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

func (f facts) text() []byte {
	return []byte(strings.Join(slices.Sorted(maps.Keys(f)), "\n") + "\n")
}

func factBreaks(released, current []byte) (breaks []string, _ error) {
	before, now := strings.Split(strings.TrimSpace(string(released)), "\n"), strings.Split(string(current), "\n")
	for _, line := range before {
		if !strings.Contains(line, " needs ") && !slices.Contains(now, line) {
			breaks = append(breaks, "no longer true: "+line)
		}
	}
	for _, line := range now {
		if subject, _, needs := strings.Cut(line, " needs "); needs && slices.Contains(before, subject) && !slices.Contains(before, line) {
			breaks = append(breaks, "new demand: "+line)
		}
	}
	return breaks, nil
}

//go:embed client.py
var clientReader string

func clientFacts(python, folder string) ([]byte, error) {
	return output(exec.Command(python, "-I", "-c", clientReader, folder))
}

func output(command *exec.Cmd) ([]byte, error) {
	var stdout bytes.Buffer
	command.Stdout, command.Stderr = &stdout, os.Stderr
	if err := command.Run(); err != nil {
		return nil, fmt.Errorf("%s: %w", command.Path, err)
	}
	return stdout.Bytes(), nil
}
