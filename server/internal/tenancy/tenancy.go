// Package tenancy says who a token stands for and what that tenant may ask
// for. Every protocol that the server speaks goes through it.
package tenancy

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
)

// Tenant is one holder of tokens.
type Tenant struct {
	Name string
	// Manager holds this tenant's sandboxes and no others.
	Manager *cellar.Manager
	// Ceiling holds the most that a request may ask for. A zero field is no ceiling.
	Ceiling cellar.Limits
	// Environments names those that may be picked besides the default.
	Environments []string
	// Operator lifts the bound on Results.
	Operator bool
	// Artifacts is nil if it keeps none. Tenants may share one.
	Artifacts agent.ArtifactStore
	Toolbox   *Toolbox

	// These count its requests in progress, and the bytes of bodies and results that they hold.
	Requests, Bodies, Results atomic.Int64
}

// Quota caps its live sandboxes, unless it is 0.
func (t *Tenant) Quota() int { return int(t.Toolbox.quota.Load()) }

// Narrow returns the part of the operator's network that a request asks for, and refuses what lies outside it.
func (t *Tenant) Narrow(asked cellar.Network) (cellar.Network, error) {
	narrowed, outside, err := t.Manager.Spec().Network.Narrow(asked)
	if len(outside) > 0 {
		return narrowed, api.Invalid.Errorf("this server does not allow %.80q, and a request can only narrow its network: /v1/info says what it allows", outside[0])
	}
	return narrowed, err
}

// CheckEnvironment refuses an environment that the operator has not named.
func (t *Tenant) CheckEnvironment(name string) error {
	switch {
	case name == "" || slices.Contains(t.Environments, name):
		return nil
	case len(t.Environments) == 0:
		return api.Invalid.Errorf("there is no environment %.64q: leave it out, as this server has only its default one", name)
	}
	return api.Invalid.Errorf("there is no environment %.64q: leave it out, or pick one of %s", name, strings.Join(t.Environments, ", "))
}

// Exceeded returns the first limit asked for that is above the operator's, by
// its name in the HTTP API, and the most that it may be. The name is empty if there is none.
func (t *Tenant) Exceeded(asked cellar.Limits) (name string, ceiling float64) {
	most := &t.Ceiling
	for _, limit := range []struct {
		name        string
		asked, most float64
	}{
		{"timeout_seconds", asked.Timeout.Seconds(), most.Timeout.Seconds()},
		{"shell_timeout_seconds", asked.ShellTimeout.Seconds(), most.ShellTimeout.Seconds()},
		{"ttl_seconds", asked.TTL.Seconds(), most.TTL.Seconds()},
		{"max_life_seconds", asked.MaxLife.Seconds(), most.MaxLife.Seconds()},
		{"memory_bytes", float64(asked.Memory), float64(most.Memory)},
		{"disk_bytes", float64(asked.Disk), float64(most.Disk)},
		{"processes", float64(asked.Processes), float64(most.Processes)},
		{"cpus", asked.CPUs, most.CPUs},
		{"code_bytes", float64(asked.Code), float64(most.Code)},
		{"output_bytes", float64(asked.Output), float64(most.Output)},
		{"displays_bytes", float64(asked.Displays), float64(most.Displays)},
		{"file_contents_bytes", float64(asked.FileContents), float64(most.FileContents)},
	} {
		if limit.most > 0 && limit.asked > limit.most {
			return limit.name, limit.most
		}
	}
	return "", 0
}

// CheckLimits refuses a limit that is above the operator's.
func (t *Tenant) CheckLimits(asked cellar.Limits) error { return overLimit(t.Exceeded(asked)) }

// CheckTimeout refuses one call's timeout if it is above the operator's.
func (t *Tenant) CheckTimeout(timeout time.Duration, shell bool) error {
	asked := cellar.Limits{Timeout: timeout}
	if shell {
		asked = cellar.Limits{ShellTimeout: timeout}
	}
	name, most := t.Exceeded(asked)
	return overLimit(strings.TrimPrefix(name, "shell_"), most)
}

func overLimit(name string, most float64) error {
	if name == "" {
		return nil
	}
	return api.Invalid.Errorf("%s is over this server's limit of %.15g: ask for less, or have the operator raise it", name, most)
}
