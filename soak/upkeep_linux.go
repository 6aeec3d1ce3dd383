package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var upkeepSection = section{
	name:  "upkeep",
	limit: 10 * time.Minute,
	needs: func(s *soak) room {
		return room{memory: 1024 * mib, processes: 100, descriptors: int64(200 + strangers(s))}
	},
	flags:    func(*soak) []string { return []string{"--preload=", "--shutdown-grace=1ms"} },
	confines: func(*soak) confines { return confines{tenants: true} },
	run:      runUpkeep,
}

func strangers(s *soak) int { return s.scaled(9000, 50) }

var upkeepChecks = []func(context.Context, *soak, *server) error{checkCutUploads, checkLockOut, checkResets, checkStrangers, checkReload, checkOpenFiles}

func runUpkeep(ctx context.Context, s *soak, server *server) error {
	for _, check := range upkeepChecks {
		if err := check(ctx, s, server); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) restart(ctx context.Context, signal os.Signal) error {
	if err := s.signal(signal); err != nil {
		return err
	}
	s.remains(ctx, patience, nil)
	return s.start(ctx)
}

func checkCutUploads(ctx context.Context, s *soak, server *server) error {
	halves := func() []string {
		found, _ := filepath.Glob(server.path("workspaces/*/.cellar-upload-*"))
		return found
	}
	for name, cut := range map[string]func(*sandbox) error{
		"a delete": func(in *sandbox) error { return in.close(ctx) },
		"a reset":  func(in *sandbox) error { return in.call(ctx, "POST", "/reset", nil, nil) },
		"SIGTERM":  func(*sandbox) error { return server.restart(ctx, syscall.SIGTERM) },
		"SIGKILL, once the key is used again": func(*sandbox) error {
			err := server.restart(ctx, syscall.SIGKILL)
			if err == nil {
				_, err = server.client().create(ctx, object{"key": "cut"})
			}
			return err
		},
	} {
		in, err := server.client().create(ctx, object{"key": "cut"})
		if err != nil {
			return err
		}
		sending, stop := context.WithCancel(ctx)
		go func() { _ = in.upload(sending, "large", trickle{sending}) }()
		begun := eventually(ctx, patience, func() bool { return len(halves()) > 0 })
		err = cut(in)
		stop()
		if err != nil || !begun {
			return fmt.Errorf("an upload that began (%v) could not be cut by %s: %w", begun, name, err)
		}
		s.none("left of an upload that is cut by "+name, halves())
	}
	return nil
}

// trickle is an upload that goes on until its context ends.
type trickle struct{ context.Context }

func (t trickle) Read(p []byte) (int, error) {
	if !pause(t, 5*time.Millisecond) {
		return 0, io.ErrUnexpectedEOF
	}
	return len(p), nil
}

func checkLockOut(ctx context.Context, s *soak, server *server) error {
	client := server.client()
	in, err := client.create(ctx, object{"key": "a/key"})
	if err != nil {
		return err
	}
	if err := errors.Join(in.call(ctx, "POST", "/shell", object{"command": "mkdir d; echo 7 > d/f; chmod 644 d ."}, nil), in.close(ctx)); err != nil {
		return err
	}
	var failed faults
	if in, err = client.create(ctx, object{"key": "a/key"}); err == nil {
		err = in.expect(ctx, "int(open('d/f').read())", 7)
	}
	failed.add(err)
	s.none("a key is locked out after chmod 644", failed.list)

	before := len(subfolders(server.path("workspaces")))
	s.holds("another tenant cannot delete its workspace", client.as(otherToken).call(ctx, "DELETE", "/v1/workspaces/a%2Fkey", nil, nil) != nil)
	err = client.call(ctx, "DELETE", "/v1/workspaces/a%2Fkey", nil, nil)
	s.holds("its own can", err == nil && len(subfolders(server.path("workspaces"))) == before-2)
	return nil
}

func checkResets(ctx context.Context, s *soak, server *server) error {
	in, err := server.client().create(ctx, object{})
	if err != nil {
		return err
	}
	calls := s.scaled(3000, 120)
	s.none(fmt.Sprintf("of %d commands and resets at once, got other than 200 or 409", calls), share(ctx, 4, 0, calls, func(n int) error {
		route, body := []string{"/reset", "/commands", "/commands", "/shell"}[n%4], any(object{"command": "true"})
		if route == "/reset" {
			body = nil
		}
		err := in.call(ctx, "POST", route, body, nil)
		if refusal, ok := errors.AsType[*problem](err); err == nil || ok && refusal.Status == 409 {
			return nil
		}
		return fmt.Errorf("%s: %w", route, err)
	}))
	return in.close(ctx)
}

func checkStrangers(ctx context.Context, s *soak, server *server) error {
	client := server.client()
	client.http.CloseIdleConnections()
	for range strangers(s) {
		conn, err := net.Dial("tcp", strings.TrimPrefix(client.url, "http://"))
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") // after which it may stay for minutes
	}
	s.none(fmt.Sprintf("beside %d connections without a token, a tenant's calls failed", strangers(s)), share(ctx, 2, 0, 2, func(int) error { return client.cycle(ctx) }))
	return nil
}

func checkReload(ctx context.Context, s *soak, server *server) error {
	old, renewed := server.client().as(otherToken), server.client().as("a-new-token")
	in, err := old.create(ctx, object{})
	if err != nil {
		return err
	}
	if err := errors.Join(in.expect(ctx, "kept = 7\nkept", 7), server.setOtherToken(renewed.token), server.command.Process.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	in.client = renewed
	s.holds("after a reload, a new token reaches the tenant's sandbox", eventually(ctx, patience, func() bool { return in.expect(ctx, "kept", 7) == nil }))
	s.holds("and the old one does not", old.cycle(ctx) != nil)
	return nil
}

// checkOpenFiles wants a cell to run under each limit on open files, or the limit to be named.
func checkOpenFiles(ctx context.Context, s *soak, server *server) error {
	limits := []string{"-n 32", "-n 200", "-n 256", "-Sn 64"}
	s.none("under a low ulimit, cells that neither ran nor were told why", share(ctx, 2, 0, 2*len(limits), func(n int) error {
		limit, backend := limits[n/2], []string{"native", "local"}[n%2]
		output, _ := exec.CommandContext(ctx, "/bin/sh", "-c", "ulimit "+limit+`; exec "$0" "$@"`,
			server.binary, "run", "--backend", backend, "--python", s.python, "-c", "'ran' * 2").CombinedOutput()
		if text := string(output); !strings.Contains(text, "ranran") && (limit == "-Sn 64" || !strings.Contains(text, "ulimit -n")) {
			return fmt.Errorf("ulimit %s on %s: %s", limit, backend, text)
		}
		return nil
	}))
	return nil
}
