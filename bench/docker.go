package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/docker"
)

const dockerImage = "cellar.test/python:data"

func init() { sections = append(sections, section{"docker", benchDocker}) }

// benchDocker uses only the engine of scripts/rig-docker.
func benchDocker(ctx context.Context, b *bench) error {
	host := os.Getenv("CELLAR_TEST_DOCKER")
	if host == "" {
		fmt.Println(`not run: start an engine with eval "$(scripts/rig-docker start)"`)
		return nil
	}
	dockerRun, dockerExec, err := dockerPeers(ctx, host)
	if err != nil {
		return err
	}
	dockerRun.show("docker run: start + first pandas cell")
	dockerExec.show("docker exec python -c: trivial cell")
	first, warm, err := dockerCells(ctx, host, "runc")
	if err != nil {
		return err
	}
	b.atLeast("docker run ÷ from a spare", dockerRun.median()/first.median(), 50)
	b.atLeast("docker exec ÷ warm cell", dockerExec.median()/warm.median(), 100)
	_, _, err = dockerCells(ctx, host, "runsc")
	return err
}

func dockerPeers(ctx context.Context, host string) (dockerRun, dockerExec samples, err error) {
	command := func(arguments ...string) (string, error) {
		output, err := exec.CommandContext(ctx, "docker", append([]string{"--host", host}, arguments...)...).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("docker %s: %w: %s", arguments[0], err, output)
		}
		return strings.TrimSpace(string(output)), nil
	}
	timed := func(count int, arguments ...string) (samples, error) {
		return measure(count, func() (func(), error) {
			_, err := command(arguments...)
			return nil, err
		})
	}
	if dockerRun, err = timed(7, "run", "--rm", "--network=none", dockerImage, "python3", "-c", dataCell); err != nil {
		return nil, nil, err
	}
	id, err := command("run", "--detach", "--rm", "--network=none", dockerImage, "sleep", "600")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _, _ = command("rm", "--force", id) }()
	dockerExec, err = timed(30, "exec", id, "python3", "-c", trivialCell)
	return dockerRun, dockerExec, err
}

func dockerCells(ctx context.Context, host, runtime string) (first, warm samples, err error) {
	backend, err := docker.New(ctx, docker.Config{Host: host, Runtime: runtime, Environment: cellar.Environment{Image: dockerImage}})
	if err != nil {
		return nil, nil, err
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()
	if err := manager.Warm(ctx, cellar.Spec{}); err != nil {
		return nil, nil, err
	}
	first, err = measure(9, func() (func(), error) {
		sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell)
		return func() {
			_ = sandbox.Close()
			_ = manager.Warm(ctx, cellar.Spec{}) // a failure shows in the next create
		}, err
	})
	if err != nil {
		return nil, nil, err
	}
	first.show("Cellar on " + runtime + ", from a spare: create + first pandas cell")
	sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell)
	if err == nil {
		err = manager.Warm(ctx, cellar.Spec{})
	}
	if err == nil {
		warm, err = measureWarm(2000, func() error { return run(ctx, sandbox, trivialCell) })
	}
	if err != nil {
		return nil, nil, err
	}
	return first, warm.show("Cellar on " + runtime + ": warm trivial cell"), nil
}
