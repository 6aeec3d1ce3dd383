package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/cellar/cellar"
)

// server is `cellar serve` on loopback, with its audit log and metrics on.
type server struct {
	url, token string
	client     *http.Client
}

func (b *bench) withServer(ctx context.Context, flags []string, use func(*server) error) error {
	s := &server{token: rand.Text(), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}, Timeout: time.Minute}}
	command := exec.CommandContext(ctx, b.binary, append([]string{"serve", "--listen", "127.0.0.1:0", "--python", b.python}, flags...)...)
	command.Env = append(os.Environ(), "CELLAR_TOKEN="+s.token)
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	defer func() {
		s.client.CloseIdleConnections()
		_ = command.Process.Signal(os.Interrupt)
		_ = command.Wait()
	}()
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	start := strings.Index(line, "http://")
	if start < 0 {
		return errors.New("the server did not start")
	}
	s.url = strings.Fields(line[start:])[0]
	time.Sleep(time.Second) // its spares are made
	return use(s)
}

func (s *server) call(method, path string, request, reply any) error {
	var body []byte
	if request != nil {
		body, _ = json.Marshal(request) // only maps of strings
	}
	r, err := http.NewRequest(method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Authorization", "Bearer "+s.token)
	r.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(r)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(response.Body); err != nil || response.StatusCode >= 300 {
		return errors.Join(err, fmt.Errorf("%s %s: %s", method, path, body))
	}
	if reply == nil {
		return nil
	}
	return json.Unmarshal(body, reply)
}

func (s *server) run(path, code string) error {
	var result cellar.Result
	err := s.call(http.MethodPost, path, map[string]string{"code": code}, &result)
	if err == nil && result.Status != cellar.StatusOK {
		err = fmt.Errorf("a cell ended as %s", result.Status)
	}
	return err
}

// open returns the path of a new sandbox that has run the first pandas cell.
func (s *server) open() (string, error) {
	var created struct{ ID string }
	if err := s.call(http.MethodPost, "/v1/sandboxes", map[string]string{}, &created); err != nil {
		return "", err
	}
	path := "/v1/sandboxes/" + created.ID
	return path, s.run(path+"/run", dataCell)
}

func benchHTTP(ctx context.Context, b *bench) error {
	ipykernelFirst, err := b.peer(ctx, "ipykernel_first", 5, dataCell)
	if err != nil {
		return err
	}
	ipykernelWarm, err := b.peer(ctx, "ipykernel_warm", 1000, trivialCell)
	if err != nil {
		return err
	}
	return b.withServer(ctx, nil, func(s *server) error {
		first, err := measure(100, func() (func(), error) {
			path, err := s.open()
			return func() {
				_ = s.call(http.MethodDelete, path, nil, nil)
				time.Sleep(settleTime)
			}, err
		})
		if err != nil {
			return err
		}
		first.show("HTTP, from a spare: create + first pandas cell")
		path, err := s.open()
		if err != nil {
			return err
		}
		warm, err := measureWarm(5000, func() error { return s.run(path+"/run", trivialCell) })
		if err != nil {
			return err
		}
		warm.show("HTTP: warm trivial cell")
		for _, caller := range [][2]string{{"python_caller", "Python's http.client"}, {"python_client", "the Python client"}} {
			taken, err := b.peer(ctx, caller[0], 2000, trivialCell, "CELLAR_URL="+s.url, "CELLAR_TOKEN="+s.token)
			if err != nil {
				return err
			}
			taken.show("HTTP: the same from " + caller[1])
			b.atLeast("ipykernel ÷ "+caller[1]+", warm cell", ipykernelWarm.median()/taken.median(), 15)
		}
		b.atLeast("ipykernel ÷ HTTP, create + first pandas cell", ipykernelFirst.median()/first.median(), 100)
		b.atLeast("ipykernel ÷ HTTP, warm cell", ipykernelWarm.median()/warm.median(), 10)
		return nil
	})
}

// benchCommand gives both sides the interpreter itself: a virtual environment or a shim would flatter Cellar.
func benchCommand(ctx context.Context, b *bench) error {
	output, err := exec.CommandContext(ctx, b.python, "-c", "import sys; print(sys._base_executable)").Output()
	if err != nil {
		return err
	}
	python := strings.TrimSpace(string(output))
	commands := [][]string{{python, "-c", "print(1)"}, {b.binary, "run", "--python", python, "-c", "print(1)"}, {b.binary, "version"}}
	taken := make([]samples, len(commands))
	for range 10 * rounds {
		for i, command := range commands {
			once, err := measure(1, func() (func(), error) { return nil, exec.CommandContext(ctx, command[0], command[1:]...).Run() })
			if err != nil {
				return err
			}
			taken[i] = append(taken[i], once...)
		}
	}
	for i, label := range []string{"python -c 'print(1)'", "cellar run -c 'print(1)', the whole process", "cellar version, which only starts the binary"} {
		taken[i].show(label)
	}
	b.atMost("cellar run ÷ python", taken[1].median()/taken[0].median(), 4)
	return nil
}
