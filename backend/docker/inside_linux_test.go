package docker

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

// The command runs in a container, with the flags of deploy/docker/run and, as a control, without them.
func TestNativeInsideAContainer(t *testing.T) {
	host, folder := testenv.Rig(t, "CELLAR_TEST_DOCKER"), t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-o", folder+"/cellar", "../../cmd/cellar")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	must(t, os.Chmod(folder+"/cellar", 0o755))
	inside := func(launcher ...string) (string, error) {
		command := exec.CommandContext(t.Context(), launcher[0], append(launcher[1:],
			"--rm", "--network=none", "--env=HOME=/tmp", "--env=SECRET=1", "--volume="+folder+"/cellar:/cellar:ro", testenv.BareImage,
			"/cellar", "run", "--backend=native", "--keep-going", "--memory=128MiB",
			"-c", "import os\nkept = 42\nprint(os.uname().nodename, os.path.exists('/cellar'), 'SECRET' in os.environ)",
			"-c", "hoard = [b'm' * (8 << 20) for _ in range(200)]",
			"-c", "print('kept', kept, 'hoard' in dir())")...)
		command.Env = append(os.Environ(), "DOCKER_HOST="+host, "DOCKER_CONTEXT=", "DOCKER_CONFIG="+folder)
		output, err := command.CombinedOutput()
		return string(output), err
	}
	if output, err := inside("../../deploy/docker/run"); !strings.Contains(output, "sandbox False False") || !strings.Contains(output, "kept 42 False") {
		t.Errorf("with the flags: %v: %s", err, output)
	}
	if output, err := inside("docker", "run", "--user=65532"); err == nil || !strings.Contains(output, "deploy/docker/run") {
		t.Errorf("without the flags: %v: %s", err, output)
	}
}
