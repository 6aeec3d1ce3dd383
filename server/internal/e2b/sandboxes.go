package e2b

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	// envdVersion opens all of the SDKs' gates, so that what is refused gets our reason.
	envdVersion = "0.6.4"
	// domain ends every name that the SDKs build for a sandbox. It cannot
	// resolve, so nothing leaves for E2B's cloud, and the error says why.
	domain = "cellar-offers-no-public-hosts.invalid"

	defaultTemplate = "base"
	defaultTimeout  = 300 * time.Second
	// ownMetadata begins the names that we and the remote back end keep in a sandbox's metadata.
	ownMetadata = "cellar."
	// optionsLabel holds the digest of the options that came with an idempotency key.
	optionsLabel = ownMetadata + "e2b-options"
	mebibyte     = 1 << 20
)

var defaultTemplates = []string{"", defaultTemplate, "code-interpreter-v1"}

type createRequest struct {
	TemplateID          string            `json:"templateID"`
	Timeout             *int32            `json:"timeout"`
	CPUCount            uint16            `json:"cpuCount"`
	MemoryMB            uint32            `json:"memoryMB"`
	Metadata            map[string]string `json:"metadata"`
	EnvVars             map[string]string `json:"envVars"`
	AllowInternetAccess *bool             `json:"allow_internet_access"`
	Network             json.RawMessage   `json:"network"`
}

// createOptions also names two that need nothing done: every sandbox is secure, and none pauses.
var createOptions = []string{"templateID", "timeout", "cpuCount", "memoryMB", "metadata", "envVars", "allow_internet_access", "network", "secure", "autoPauseMemory"}

// description is what the SDKs call a sandbox, a sandbox's detail and a listed sandbox.
type description struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	Domain      string            `json:"domain"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskSizeMB  int64             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata"`
	// The Python SDK requires these, which are about paused sandboxes.
	PausedRetentionSeconds *int       `json:"pausedRetentionSeconds"`
	ExpiresAt              *time.Time `json:"expiresAt"`

	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

func describe(info cellar.Info) description {
	metadata := map[string]string{}
	maps.Copy(metadata, info.Metadata)
	maps.DeleteFunc(metadata, func(name, _ string) bool { return strings.HasPrefix(name, ownMetadata) })
	template := cmp.Or(info.Environment, defaultTemplate)
	return description{
		SandboxID: info.ID, TemplateID: template, Alias: template, ClientID: "cellar", EnvdVersion: envdVersion, Domain: domain, State: "running",
		StartedAt: info.Created.UTC(), EndAt: info.Expires.UTC(), Metadata: metadata,
		CPUCount: cpuCount(info.Limits), MemoryMB: info.Limits.Memory / mebibyte, DiskSizeMB: info.Limits.Disk / mebibyte,
	}
}

func cpuCount(limits cellar.Limits) int { return int(math.Ceil(limits.CPUs)) }

func (c *call) replyWithTokens(status int) error {
	answer := describe(c.sandbox.Info())
	answer.EnvdAccessToken, answer.TrafficAccessToken = c.issueTokens()
	return c.reply(status, answer)
}

func createSandbox(c *call) error {
	var request createRequest
	var options map[string]json.RawMessage
	if err := c.decode(web.SmallBody, &request, &options); err != nil {
		return err
	}
	if err := refuseOthers(options, createOptions...); err != nil {
		return err
	}
	spec, err := c.spec(&request)
	if err != nil {
		return err
	}
	timeout, err := c.timeout(request.Timeout)
	if err != nil {
		return err
	}
	key := c.Request.Header.Get("Idempotency-Key")
	if key != "" {
		key = "e2b:" + key
		spec.Metadata = withDigest(spec)
	}
	sandbox, created, err := c.Tenant.Manager.Open(c.Ctx, key, spec)
	if err != nil {
		return err
	}
	if !created && sandbox.Info().Metadata[optionsLabel] != spec.Metadata[optionsLabel] {
		return api.Invalid.Errorf("this idempotency key has made a sandbox with other options: use a new key, or kill sandbox %s", sandbox.ID())
	}
	c.sandbox, c.session = sandbox, c.adapter.sessionOf(c.Tenant, sandbox)
	c.session.atHome.Store(true)
	if created {
		if err := c.endAfter(timeout); err != nil {
			return errors.Join(err, sandbox.Close())
		}
	}
	return c.replyWithTokens(http.StatusCreated)
}

// withDigest returns the spec's metadata with optionsLabel, by which any replica
// can tell a repeated request from one that asks for something else, such as no network.
func withDigest(spec cellar.Spec) map[string]string {
	options, _ := json.Marshal([]any{spec.Environment, spec.Limits.CPUs, spec.Limits.Memory, spec.Env, spec.Metadata, spec.Network})
	metadata := map[string]string{optionsLabel: fmt.Sprintf("%.8x", sha256.Sum256(options))}
	maps.Copy(metadata, spec.Metadata)
	return metadata
}

// spec turns a request into a spec, if it is within the operator's limits.
func (c *call) spec(request *createRequest) (spec cellar.Spec, err error) {
	environment, known := c.environmentOf(request.TemplateID)
	if !known {
		names := slices.Concat(defaultTemplates[1:], c.Tenant.Environments)
		return spec, api.NoRoute.Errorf("there is no template %.64q, and Cellar builds none: use one of %s, or have the operator name an environment so",
			request.TemplateID, strings.Join(names, ", "))
	}
	for name := range request.Metadata {
		if strings.HasPrefix(name, ownMetadata) {
			return spec, api.Invalid.Errorf("the metadata name %.64q is reserved: use one that does not begin with %q", name, ownMetadata)
		}
	}
	limits := cellar.Limits{CPUs: float64(request.CPUCount), Memory: int64(request.MemoryMB) * mebibyte}
	switch name, most := c.Tenant.Exceeded(limits); name {
	case "cpus":
		return spec, overLimit("the number of CPUs", most, "", "--cpus")
	case "memory_bytes":
		return spec, overLimit("the memory", math.Floor(most/mebibyte), " MiB", "--memory")
	}
	spec = cellar.Spec{Environment: environment, Limits: limits, Env: request.EnvVars, Metadata: request.Metadata}
	spec.Network, err = narrowNetwork(request, c.Tenant.Manager.Spec().Network)
	return spec, err
}

// environmentOf returns the environment that stands for a template.
func (c *call) environmentOf(template string) (environment string, known bool) {
	if slices.Contains(c.Tenant.Environments, template) {
		return template, true
	}
	return "", slices.Contains(defaultTemplates, template)
}

func overLimit(what string, most float64, unit, flag string) error {
	return api.Invalid.Errorf("%s is over this server's limit of %.15g%s: ask for less, or have the operator raise %s", what, most, unit, flag)
}

// timeout checks how long a sandbox is asked to live from now. Nothing, or 0, is the default.
func (c *call) timeout(seconds *int32) (time.Duration, error) {
	most, setting := c.Tenant.Ceiling.TTL, "--ttl"
	if life := c.Tenant.Ceiling.MaxLife; life > 0 && life < most {
		most, setting = life, "the maximum life"
	}
	if seconds == nil || *seconds == 0 {
		return min(defaultTimeout, cmp.Or(most, defaultTimeout)), nil
	}
	timeout := time.Duration(*seconds) * time.Second
	if timeout < 0 {
		return 0, api.Invalid.Errorf("the sandbox's timeout is negative: give a time such as 300 seconds")
	}
	if most > 0 && timeout > most {
		return 0, overLimit("the sandbox's timeout", most.Seconds(), " s", setting)
	}
	return timeout, nil
}

// endAfter makes the sandbox end after timeout, busy or idle. Where several
// servers share sandboxes, there is no deadline and only idle time counts.
func (c *call) endAfter(timeout time.Duration) error {
	if err := c.sandbox.SetDeadline(time.Now().Add(timeout)); err == nil {
		c.session.hasDeadline.Store(true)
	} else if !errors.Is(err, cellar.ErrUnsupported) {
		return err
	}
	return c.sandbox.Renew(c.Ctx, timeout)
}

// lastAtLeast gives no deadline to a sandbox that has none, as that lives while it is used.
func (c *call) lastAtLeast(timeout time.Duration) error {
	c.session.timing.Lock()
	defer c.session.timing.Unlock()
	switch info := c.sandbox.Info(); {
	case time.Until(info.Expires) >= timeout:
		return nil
	case c.session.hasDeadline.Load():
		return c.endAfter(timeout)
	default:
		return c.sandbox.Renew(c.Ctx, max(timeout, info.Limits.TTL))
	}
}

type timeoutRequest struct {
	Timeout *int32 `json:"timeout"`
}

// connectSandbox can lengthen a sandbox's life, and never shortens it.
func connectSandbox(c *call) error {
	var request timeoutRequest
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	}
	timeout, err := c.timeout(request.Timeout)
	if err != nil {
		return err
	}
	if err := c.lastAtLeast(timeout); err != nil {
		return err
	}
	return c.replyWithTokens(http.StatusOK)
}

func setTimeout(c *call) error {
	var request timeoutRequest
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	}
	if request.Timeout == nil {
		return api.Invalid.Errorf("the request has no timeout: give the seconds that the sandbox is to live from now")
	}
	if *request.Timeout == 0 {
		return killSandbox(c)
	}
	timeout, err := c.timeout(request.Timeout)
	if err != nil {
		return err
	}
	info := c.sandbox.Info()
	if left := info.Limits.MaxLife - time.Since(info.Created); info.Limits.MaxLife > 0 && timeout > left {
		return api.Invalid.Errorf("the sandbox reaches its maximum life in %d s: ask for no more than that, or create another", left/time.Second)
	}
	c.session.timing.Lock()
	defer c.session.timing.Unlock()
	if err := c.endAfter(timeout); err != nil {
		return err
	}
	return c.NoContent()
}

func describeSandbox(c *call) error { return c.replyWithTokens(http.StatusOK) }

func killSandbox(c *call) error {
	if err := c.sandbox.Close(); err != nil {
		return err
	}
	return c.NoContent()
}
