package main

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
)

// sharedFlags holds the flags of every subcommand. A limit that was not given
// stays zero, so that a default which cannot be enforced is not refused.
type sharedFlags struct {
	backend      string
	python       string
	packages     []string
	preload      []string
	env          map[string]string
	spec         cellar.Spec
	workspaceDir string
	stateDir     string
	retention    time.Duration
	stateQuota   int64
	container    containerFlags
	// askUser is set by a command that is reading the terminal itself.
	askUser func(ctx context.Context, question string) (string, error)
}

func addSharedFlags(root *cobra.Command) *sharedFlags {
	s := &sharedFlags{env: map[string]string{}}
	limits, network := &s.spec.Limits, &s.spec.Network
	flags := root.PersistentFlags()
	flags.StringVar(&s.backend, "backend", "", "`NAME` of the back end; local has no isolation (default auto)")
	flags.StringVar(&s.python, "python", "", "`PATH` of CPython 3.10 or later (default python3)")
	flags.StringArrayVar(&s.packages, "with", nil, "`PACKAGE` to install, such as 'pandas>=2'")
	flags.StringArrayVar(&s.preload, "preload", nil, "`MODULE` to import before sandboxes are made; '' for none")
	flags.Var(durationValue(&limits.Timeout), "timeout", "time limit for one cell (default 60s)")
	flags.Var(sizeValue(&limits.Memory), "memory", "memory limit, which a short excess can pass (default 2GiB)")
	flags.BoolVar(&s.spec.StrictMemory, "strict-memory", false, "end code that goes over the memory limit however briefly")
	flags.Var(cpusValue(&limits.CPUs), "cpus", "CPU limit, such as 0.5 (default 2)")
	flags.Var(sizeValue(&limits.Disk), "disk", "limit on what a sandbox writes (default 1GiB)")
	flags.Var(countValue(&limits.Processes), "processes", "limit on processes and threads (default 256)")
	flags.Var(durationValue(&limits.TTL), "ttl", "how long an unused sandbox lasts (default 30m)")
	flags.Var(envValue(s.env), "env", "variable `K=V` for the sandbox; K alone passes on this process's value")
	flags.Var(mountValue(&s.spec.Mounts), "mount", "host folder or file to show, as `HOST:GUEST[:ro]`")
	flags.StringArrayVar(&network.Allow, "allow-net", nil, "`HOST[:PORT]`, *.example.com or * to reach by HTTP and HTTPS")
	flags.StringArrayVar(&network.AllowPrivate, "allow-private", nil, "`HOST:PORT` to reach though its address is private or loopback")
	flags.BoolVar(&network.PackageIndex, "allow-pip", false, "let pip install from this machine's package index")
	flags.BoolVar(&network.NPM, "allow-npm", false, "let npm install from this machine's npm registry")
	flags.Var(secretValue(&s.spec.Secrets), "secret", "`NAME@HOST[:PORT]`: send this process's variable NAME to that host in headers, unseen by the code")
	flags.BoolVar(&s.spec.NoRecovery, "no-recovery", false, "do not restore variables after a crash")
	flags.BoolVar(&s.spec.FreshInterpreter, "fresh-interpreter", false, "start each kernel anew instead of forking it")
	flags.StringVar(&s.workspaceDir, "workspace-dir", "", "`DIR` in which each key's workspace lasts")
	flags.StringVar(&s.stateDir, "state-dir", "", "`DIR` in which sandboxes and snapshots outlast the TTL and this process")
	flags.Var(durationValue(&s.retention), "retention", "how long a paused sandbox or a snapshot is kept unused (default 30d)")
	flags.Var(sizeValue(&s.stateQuota), "state-quota", "limit on each tenant's saved state (default 64GiB)")
	flags.BoolVar(&s.spec.AutoPause, "auto-pause", false, "pause a sandbox at its TTL instead of ending it, as --state-dir does")
	s.container.add(flags)

	_ = root.RegisterFlagCompletionFunc("backend", cobra.FixedCompletions(addBackendFlags(flags), cobra.ShellCompDirectiveNoFileComp))
	_ = root.MarkPersistentFlagDirname("workspace-dir")
	_ = root.MarkPersistentFlagDirname("state-dir")
	return s
}

// backendConfig describes the back end of a long-lived command, which keeps
// spares and, without --preload, preloads the data libraries.
func (s *sharedFlags) backendConfig(progress io.Writer) auto.Config {
	return auto.Config{
		Backend: s.backend, Python: s.python, Packages: slices.Clone(s.packages), Env: maps.Clone(s.env), Progress: flagWriter{progress},
		Image: s.container.image, Dockerfile: s.container.dockerfile, Runtime: s.container.runtime,
		Preload: slices.DeleteFunc(slices.Clone(s.preload), func(module string) bool { return module == "" }),
	}
}

// briefBackendConfig is backendConfig for a command that makes one sandbox and
// ends, and so would not get back the cost of preloading or of spares.
func (s *sharedFlags) briefBackendConfig(progress io.Writer) auto.Config {
	config := s.backendConfig(progress)
	if s.backend != "vm" { // whose imports are saved for later runs
		config.Preload = append([]string{}, config.Preload...)
	}
	config.Spares = -1
	return config
}

func (s *sharedFlags) managerConfig() cellar.Config {
	return cellar.Config{Spec: s.spec, WorkspaceDir: s.workspaceDir, StateDir: s.stateDir, Retention: s.retention, StateQuota: s.stateQuota}
}

// keepsSandboxes reports whether a sandbox can outlast the command.
func (s *sharedFlags) keepsSandboxes() bool {
	return s.stateDir != "" || s.backend == "remote" || s.backend == "kubernetes"
}

// manager is openManager with a long-lived command's configuration.
func (s *sharedFlags) manager(cmd *cobra.Command) (*cellar.Manager, error) {
	return openManager(cmd, s.backendConfig(cmd.ErrOrStderr()), s.managerConfig())
}

// openManager makes a back end and its manager, which the caller closes with closeManager.
func openManager(cmd *cobra.Command, backendConfig auto.Config, config cellar.Config) (*cellar.Manager, error) {
	checked := config.Spec
	checked.Env = backendConfig.Env                                            // so that a secret is not among those
	if err := cmp.Or(config.Spec.Validate(), checked.Validate()); err != nil { // before any package is installed
		return nil, err
	}
	backend, err := newBackend(cmd.Context(), backendConfig)
	if err != nil {
		return nil, stopCause(cmd.Context(), err)
	}
	return cellar.NewManager(backend, config), nil
}

// saveAndClose is closeManager for a command that keeps sandboxes. It fails if one could not be saved.
func saveAndClose(cmd *cobra.Command, manager *cellar.Manager, outcome *error) {
	if err := manager.Close(); err != nil {
		if printError(cmd.ErrOrStderr(), err); *outcome == nil && manager.HasStateDir() {
			*outcome = exitFailed
		}
	}
}

// closeManager reports a failure to clean up, which does not change the exit code.
func closeManager(cmd *cobra.Command, manager *cellar.Manager) {
	if err := manager.Close(); err != nil {
		printError(cmd.ErrOrStderr(), err)
	}
}
