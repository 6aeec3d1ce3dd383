package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/cellar/cellar/internal/linux/cgroup"
)

// confines is what a section's server is held to. The zero value holds it to nothing.
type confines struct {
	// memory caps the server with its sandboxes, by a cgroup if there can be one, and otherwise by --memory-budget.
	memory int64
	// tenants gives it a second tenant, and a folder each for workspaces and artifacts.
	tenants bool
	// state gives it a state folder.
	state bool
}

const otherToken = "the-other-tenant"

// confine is called once, before the server's first start.
func (s *server) confine(c confines) (err error) {
	if s.folder, err = os.MkdirTemp("", "cellar-soak-"); err != nil {
		return err
	}
	if c.state {
		s.flags = append(s.flags, "--state-dir", s.path("state"))
	}
	if c.tenants {
		s.flags = append(s.flags, "--config", s.path("cellar.toml"), "--workspace-dir", s.path("workspaces"), "--artifact-dir", s.path("artifacts"))
		if err := s.setOtherToken(otherToken); err != nil {
			return err
		}
	}
	if c.memory == 0 {
		return nil
	}
	if s.tree = cgroup.Open(); !s.tree.Controllers().Memory {
		s.flags = append(s.flags, fmt.Sprint("--memory-budget=", c.memory*3/4))
		return nil
	}
	s.capped, err = s.tree.New("", cgroup.Limits{Memory: c.memory})
	return err
}

func (s *server) path(name string) string { return filepath.Join(s.folder, name) }

func (s *server) setOtherToken(token string) error {
	return os.WriteFile(s.path("cellar.toml"), fmt.Appendf(nil, "[tenants.other]\ntoken = %q\n", token), 0o600)
}

// newCommand returns the server's command, which first joins its cgroup. The caller closes its ExtraFiles.
func (s *server) newCommand() (*exec.Cmd, error) {
	if s.capped == nil {
		return exec.Command(s.binary, s.flags...), nil
	}
	files, err := s.capped.JoinFiles()
	script := "set -e; unset CELLAR_CGROUP; "
	for n := range files {
		script += fmt.Sprintf("echo 0 >&%d; exec %[1]d>&-; ", 3+n)
	}
	command := exec.Command("/bin/sh", append([]string{"-c", script + `exec "$0" "$@"`, s.binary}, s.flags...)...)
	command.ExtraFiles = files
	return command, err
}

func (s *server) release() {
	if s.tree != nil {
		_ = s.tree.Close()
	}
	if s.folder != "" {
		_ = os.RemoveAll(s.folder)
	}
}

// as returns a client for another token.
func (c *client) as(token string) *client { return &client{url: c.url, token: token, http: c.http} }
