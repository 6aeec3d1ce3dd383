package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cellar/cellar/internal/linux/cgroup"
)

// server is a `cellar serve` process, and its successors after a kill.
type server struct {
	binary, backend string
	flags           []string
	token           string
	// ledger is all that its sandboxes can reach.
	ledger  *ledger
	log     *os.File
	command *exec.Cmd
	exited  chan struct{}
	// cgroups are the folders of the present process's cgroups, and allCgroups those of its predecessors too.
	cgroups, allCgroups []string
	current             atomic.Pointer[client]

	// These are from confine.
	folder string
	tree   *cgroup.Tree
	capped *cgroup.Group
}

func (s *soak) newServer(ledger *ledger, flags ...string) (*server, error) {
	if err := adoptOrphans(); err != nil {
		return nil, err
	}
	log, err := os.CreateTemp("", "cellar-soak-*.log")
	if err != nil {
		return nil, err
	}
	flags = append([]string{"serve", "--backend", cmp.Or(s.backend, "native"), "--listen=127.0.0.1:0", "--python", s.python, "--allow-private", ledger.address()}, flags...)
	for _, name := range s.packages {
		flags = append(flags, "--with", name)
	}
	// The log has no name from here on, so nothing can leave it behind.
	return &server{binary: s.binary, backend: s.backend, flags: flags, token: rand.Text(), ledger: ledger, log: log}, os.Remove(log.Name())
}

func (s *server) client() *client { return s.current.Load() }

func (s *server) process() process { return process{pid: s.command.Process.Pid} }

func (s *server) start(ctx context.Context) error {
	command, err := s.newCommand()
	if err != nil {
		return err
	}
	for _, file := range command.ExtraFiles {
		defer func() { _ = file.Close() }()
	}
	// The caller's settings must not choose other limits, or send spans anywhere.
	command.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "OTEL_") || strings.HasPrefix(name, "CELLAR_") && name != "CELLAR_CGROUP" && name != "CELLAR_CACHE_DIR"
	}), "CELLAR_TOKEN="+s.token)
	command.Stderr = s.log
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	stdout, err := command.StdoutPipe()
	if err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return fmt.Errorf("%w; build it with `make build`, or name it with -cellar", err)
	}
	exited, firstLine := make(chan struct{}), make(chan string, 1)
	s.command, s.exited = command, exited
	go func() {
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		firstLine <- line
		_ = command.Wait()
		close(exited)
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case line := <-firstLine:
		url, ok := strings.CutPrefix(strings.TrimSpace(line), "Listening on ")
		if !ok {
			return errors.New("the server did not start")
		}
		s.cgroups = s.process().cgroupsHeld()
		s.allCgroups = append(s.allCgroups, s.cgroups...)
		s.current.Store(&client{url: url, token: s.token, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}})
		return nil
	}
}

// cgroupsHeld finds a server's own cgroups by the locks that it keeps on them.
func (p process) cgroupsHeld() (folders []string) {
	links, _ := filepath.Glob(p.file("fd/*"))
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(filepath.Base(target), "cellar-") && exists(target+"/cgroup.procs") {
			folders = append(folders, target)
		}
	}
	return folders
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// signal returns when the server has exited. os.Process holds it by a pidfd.
func (s *server) signal(signal os.Signal) error {
	if err := s.command.Process.Signal(signal); err != nil {
		return fmt.Errorf("the server had ended by itself: %w", err)
	}
	select {
	case <-s.exited:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("the server was still running %v after the signal %q", patience, signal)
	}
}

func (s *server) stop() error {
	if client := s.client(); client != nil {
		client.http.CloseIdleConnections()
	}
	if err := s.signal(syscall.SIGTERM); err != nil {
		return err
	}
	if !s.command.ProcessState.Success() {
		return fmt.Errorf("the server ended with %v", s.command.ProcessState)
	}
	return nil
}

// remains waits for an ended server's processes to go, and names those that stay, and which of the cgroups do.
func (s *server) remains(ctx context.Context, limit time.Duration, cgroups []string) (left []string) {
	eventually(ctx, limit, func() bool { return len(survivors()) == 0 })
	for _, p := range survivors() {
		left = append(left, fmt.Sprintf("process %d, %q", p.pid, p.name))
	}
	return append(left, existing(cgroups)...)
}

func existing(paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !exists(path) })
}

// destroy clears up after a section, however it ended.
func (s *server) destroy() {
	if s.command != nil && s.stop() != nil {
		_ = s.signal(syscall.SIGKILL)
	}
	eventually(context.Background(), patience, func() bool {
		left := survivors()
		for _, p := range left {
			p.kill()
		}
		for _, parent := range s.allCgroups {
			for _, folder := range append(subfolders(parent), parent) {
				_ = syscall.Rmdir(folder)
			}
		}
		return len(left) == 0 && len(existing(s.allCgroups)) == 0
	})
	s.release()
	_ = s.log.Close()
}

// subfolders lists all that are below parent, each after those that it holds.
func subfolders(parent string) (folders []string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if entry.IsDir() {
			folder := filepath.Join(parent, entry.Name())
			folders = append(append(folders, subfolders(folder)...), folder)
		}
	}
	return folders
}

// complaints returns the first of the log's lines that are not routine.
func (s *server) complaints() string {
	var lines []string
	for line := range strings.Lines(readText(fmt.Sprint("/proc/self/fd/", s.log.Fd()))) {
		if !strings.Contains(line, "level=INFO") && len(lines) < 20 {
			lines = append(lines, "\n    "+strings.TrimSpace(line))
		}
	}
	return strings.Join(lines, "")
}
