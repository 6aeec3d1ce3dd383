//go:build !slim

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/observe"
	"github.com/cellar/cellar/server"
)

func init() { register(newServeCommand) }

const (
	parentPoll           = 250 * time.Millisecond
	defaultArtifactLimit = 10 << 30
)

type serveFlags struct {
	listen        string
	config        string
	hosts         []string
	previewDomain string
	certificate   certificate
	budget        cellar.Budget
	logKeys       bool
	artifacts     string
	artifactLimit int64
	maxSandboxes  int
	spares        int
	shellTimeout  time.Duration
	grace         time.Duration
	private       bool
	noHistory     bool
	logs          logFlags
}

func newServeCommand(shared *sharedFlags) *cobra.Command {
	f := &serveFlags{}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Offer sandboxes over HTTP, MCP and E2B's protocol, with a console",
		Long: "Offer sandboxes over HTTP, MCP and E2B's protocol, with a console for browsers at /.\n\n" +
			"The bearer token is CELLAR_TOKEN; without one, a token is made and printed.\n" +
			"The limits given here are the most that a request may ask for.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd, shared) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8700", "`ADDR` to listen on; port 0 takes a free one")
	flags.StringVar(&f.config, "config", "", "TOML `FILE` that names tenants, environments and an OAuth issuer")
	flags.StringArrayVar(&f.hosts, "server-name", nil, "`NAME` by which clients reach this server, besides localhost and addresses")
	flags.StringVar(&f.previewDomain, "preview-domain", "", "`NAME` or URL whose subdomains all lead here, for links to sandboxes' ports (default: localhost)")
	flags.StringVar(&f.certificate.chain, "tls-cert", "", "PEM `FILE` with the certificate chain, for HTTPS")
	flags.StringVar(&f.certificate.key, "tls-key", "", "PEM `FILE` with the certificate's key")
	flags.StringVar(&f.artifacts, "artifact-dir", "", "`DIR` in which artifacts last (default: each tenant's latest 256 MiB, in memory)")
	flags.Var(sizeValue(&f.artifactLimit), "artifact-limit", "the most that one tenant keeps in --artifact-dir (default 10GiB)")
	flags.Var(countValue(&f.maxSandboxes), "max-sandboxes", "cap on live sandboxes, of all tenants together (default 1000)")
	flags.Var(sizeValue(&f.budget.Memory), "memory-budget", "memory for all sandboxes together (default: what this process's cgroup or machine has left)")
	flags.Var(sizeValue(&f.budget.Disk), "disk-budget", "disk for all lasting workspaces and saved state (default: what their file system has left)")
	flags.BoolVar(&f.logKeys, "log-keys", false, "add each sandbox's key and metadata to its usage records")
	flags.IntVar(&f.spares, "spares", 2, "keep `N` sandboxes ready")
	flags.Var(durationValue(&f.shellTimeout), "shell-timeout", "time limit for one shell command (default 120s)")
	flags.Var(durationValue(&f.grace), "shutdown-grace", "how long running calls may go on after SIGTERM (default 20s)")
	flags.BoolVar(&f.noHistory, "no-history", false, "keep no code or output in memory for the console")
	flags.BoolVar(&f.private, "private", false, "serve the parent process alone: print a URL and token as JSON, and end when stdin does")
	f.logs.add(flags)
	return cmd
}

func (f *serveFlags) serve(cmd *cobra.Command, shared *sharedFlags) (outcome error) {
	if f.private {
		ctx, cancel := context.WithCancelCause(cmd.Context())
		defer cancel(nil)
		watchParent(ctx, cmd.InOrStdin(), cancel)
		cmd.SetContext(ctx)
		f.listen, f.certificate.chain, f.certificate.key, f.grace, f.noHistory = "127.0.0.1:0", "", "", -1, true
		f.logs.level = cmp.Or(f.logs.level, "warn")
	}
	if shared.workspaceDir != "" {
		if err := os.MkdirAll(shared.workspaceDir, 0o700); err != nil {
			return fmt.Errorf("cannot use --workspace-dir: %w; give a folder that this user can write", err)
		}
	}
	file, err := readServerFile(f.config)
	if err != nil {
		return err
	}
	tenants, madeToken, err := file.tenants(f.private)
	if err != nil {
		return err
	}
	if madeToken != "" && shared.stateDir != "" && !f.private {
		if madeToken, err = keepToken(shared.stateDir, madeToken); err != nil {
			return err
		}
		tenants[0].Tokens = []string{madeToken}
	}
	withStores, err := f.withArtifactStores(tenants)
	if err != nil {
		return err
	}
	telemetry, err := f.logs.open(cmd)
	if err != nil {
		return err
	}
	defer telemetry.close()
	// Listening comes before the slow steps, so that a port in use is found at once.
	listener, url, err := f.open()
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics, err := observe.Metrics(registry)
	if err != nil {
		return err
	}
	backendConfig, managerConfig := shared.backendConfig(cmd.ErrOrStderr()), shared.managerConfig()
	backendConfig.Environments, backendConfig.Spares = file.environments(), cmp.Or(f.spares, -1)
	managerConfig.MaxSandboxes, managerConfig.Spec.Limits.ShellTimeout = f.maxSandboxes, f.shellTimeout
	managerConfig.Observe = observe.All(telemetry.observer, metrics)
	managerConfig.Logger, managerConfig.LogKeys = telemetry.logger, f.logKeys
	if !f.private || f.budget != (cellar.Budget{}) { // a private server shares its machine with whatever else its user runs
		managerConfig.Budget = &f.budget
	}
	if managerConfig.OnEvent, err = observe.Events(registry); err != nil {
		return err
	}
	var history *server.History
	if !f.noHistory {
		history = &server.History{}
		managerConfig.Observe = observe.All(managerConfig.Observe, history.Observe)
	}
	manager, err := openManager(cmd, backendConfig, managerConfig)
	if err != nil {
		return err
	}
	defer saveAndClose(cmd, manager, &outcome)
	api, err := server.New(manager, server.Config{
		Tenants: withStores, Environments: slices.Collect(maps.Keys(file.Environments)), Hosts: f.hosts, PreviewDomain: f.previewDomain, OAuth: file.OAuth,
		History: history, Registry: registry, Logger: telemetry.logger, ShutdownGrace: f.grace,
	})
	if err != nil {
		return err
	}
	if err := manager.Tenant(tenants[0].Name, tenants[0].Quota).Warm(cmd.Context(), cellar.Spec{}); err != nil {
		return stopCause(cmd.Context(), err)
	}

	if budget := manager.Load().Memory.Of; budget > 0 && f.budget.Memory == 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(budget/2, 256<<20)) // or garbage could take as much again as is in use
	}
	var settings []*reloadable
	if f.config != "" && !f.private {
		token := cmp.Or(madeToken, strings.TrimSpace(os.Getenv("CELLAR_TOKEN")))
		settings = append(settings, f.reloadableTenants(api, file, tenants, token, telemetry.logger))
	}
	if f.certificate.chain != "" {
		settings = append(settings, &reloadable{name: "certificate", reload: f.certificate.reload})
	}
	if len(settings) > 0 {
		keepReloading(cmd.Context(), telemetry.logger, settings)
	}

	if address, ok := listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() && f.certificate.chain == "" {
		telemetry.logger.Warn("tokens and code cross the network unencrypted: give --tls-cert and --tls-key, or put a TLS proxy in front")
	}
	if err := f.announce(cmd.OutOrStdout(), url, madeToken); err != nil {
		return err
	}
	telemetry.logger.Info("serving", "url", url, "backend", manager.Capabilities().Name, "tenants", len(tenants), "memory_budget", manager.Load().Memory.Of)
	defer context.AfterFunc(cmd.Context(), func() { telemetry.logger.Info("shutting down") })()
	return api.Serve(cmd.Context(), listener)
}

func (f *serveFlags) open() (listener net.Listener, url string, err error) {
	if _, err := strconv.ParseUint(f.listen, 10, 16); err == nil {
		f.listen = "127.0.0.1:" + f.listen
	}
	host, _, err := net.SplitHostPort(f.listen)
	if err != nil {
		return nil, "", fmt.Errorf("--listen cannot be %q: write it like 127.0.0.1:8700", f.listen)
	}
	if host != "" {
		f.hosts = append(f.hosts, host)
	}
	var secure *tls.Config
	if f.certificate.chain+f.certificate.key != "" {
		if _, err := f.certificate.reload(); err != nil {
			return nil, "", err
		}
		secure = &tls.Config{GetCertificate: f.certificate.get, MinVersion: tls.VersionTLS12}
	}
	if listener, err = net.Listen("tcp", f.listen); err != nil {
		return nil, "", fmt.Errorf("%w; give another address with --listen", err)
	}
	if secure != nil {
		return tls.NewListener(listener, secure), "https://" + listener.Addr().String(), nil
	}
	return listener, "http://" + listener.Addr().String(), nil
}

// withArtifactStores gives each tenant its own, so that none pushes out another's artifacts or waits for its lock.
func (f *serveFlags) withArtifactStores(tenants []server.Tenant) ([]server.Tenant, error) {
	tenants = slices.Clone(tenants)
	if f.artifacts != "" {
		if err := os.MkdirAll(f.artifacts, 0o700); err != nil {
			return nil, fmt.Errorf("cannot use --artifact-dir: %w; give a folder, or a path at which one can be made", err)
		}
	}
	for i := range tenants {
		tenants[i].Artifacts = &agent.MemoryStore{}
		if f.artifacts != "" {
			store := &agent.DirectoryStore{Dir: f.artifacts, Owner: tenants[i].Name, Limit: cmp.Or(f.artifactLimit, defaultArtifactLimit)}
			store.Used() // which clears away what a kill left
			tenants[i].Artifacts = store
		}
	}
	return tenants, nil
}

// announce writes to stdout, so that a token stays out of the log.
func (f *serveFlags) announce(stdout io.Writer, url, madeToken string) error {
	if f.private {
		return json.NewEncoder(stdout).Encode(map[string]string{"url": url, "token": madeToken})
	}
	text := "Listening on " + url + "\n"
	if madeToken != "" {
		text += "CELLAR_TOKEN=" + madeToken + "\n"
	}
	_, err := io.WriteString(stdout, text+"Console at "+browsable(url)+"/\n")
	return err
}

// browsable names this machine in place of "every address", which browsers refuse.
func browsable(url string) string {
	return strings.NewReplacer("//[::]:", "//localhost:", "//0.0.0.0:", "//localhost:").Replace(url)
}

// watchParent calls gone when stdin ends or the parent dies. Neither is enough
// alone: a fork of the parent keeps stdin open, and Windows never reparents.
func watchParent(ctx context.Context, stdin io.Reader, gone context.CancelCauseFunc) {
	parent := os.Getppid()
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		gone(errors.New("stdin has ended: keep it open for as long as a private server should run"))
	}()
	go func() {
		for ctx.Err() == nil && os.Getppid() == parent {
			time.Sleep(parentPoll)
		}
		gone(errors.New("the parent process has ended"))
	}()
}
