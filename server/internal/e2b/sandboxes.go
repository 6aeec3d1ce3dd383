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
	// domain ends the names that the SDKs build for a sandbox where the server has none for ports. It cannot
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
	lifecycleRequest
}

// createOptions also names one that needs nothing done: every sandbox is secure.
var createOptions = []string{
	"templateID", "timeout", "cpuCount", "memoryMB", "metadata", "envVars", "allow_internet_access", "network", "secure",
	"autoPause", "autoPauseMemory", "autoResume",
}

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
	Lifecycle   lifecycle         `json:"lifecycle"`
	PauseMode   string            `json:"pauseMode,omitempty"`
	// ExpiresAt is when a paused sandbox is deleted. The Python SDK requires both of these, if only as null.
	ExpiresAt              *time.Time `json:"expiresAt"`
	PausedRetentionSeconds *int       `json:"pausedRetentionSeconds"`

	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

func describe(info cellar.Info) description {
	metadata := map[string]string{}
	maps.Copy(metadata, info.Metadata)
	maps.DeleteFunc(metadata, func(name, _ string) bool { return strings.HasPrefix(name, ownMetadata) })
	template := cmp.Or(info.Environment, defaultTemplate)
	described := description{
		SandboxID: info.ID, TemplateID: template, Alias: template, ClientID: "cellar", EnvdVersion: envdVersion, Domain: domain, State: stateRunning,
		StartedAt: info.Created.UTC(), EndAt: info.Expires.UTC(), Metadata: metadata, Lifecycle: lifecycleOf(info),
		CPUCount: cpuCount(info.Limits), MemoryMB: info.Limits.Memory / mebibyte, DiskSizeMB: info.Limits.Disk / mebibyte,
	}
	if isPaused(info) {
		described.State, described.PauseMode, described.ExpiresAt = statePaused, "full", new(described.EndAt)
	} else if info.Paused {
		described.EndAt = info.Deadline.UTC()
	}
	return described
}

func cpuCount(limits cellar.Limits) int { return int(math.Ceil(limits.CPUs)) }

func (c *call) describeWithTokens() description {
	answer := describe(c.sandbox.Info())
	answer.Domain = c.hostDomain()
	answer.EnvdAccessToken, answer.TrafficAccessToken = c.issueTokens()
	return answer
}

func (c *call) replyWithTokens(status int) error { return c.reply(status, c.describeWithTokens()) }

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
	own := map[string]string{lifecycleLabel: request.label()}
	if own[ingressLabel], err = ingressOf(&request); err != nil {
		return err
	}
	key := c.Request.Header.Get("Idempotency-Key")
	if key != "" {
		key, own[optionsLabel] = "e2b:"+key, digest(spec, request.label())
	}
	maps.Copy(own, spec.Metadata)
	spec.Metadata = own
	sandbox, created, err := c.Tenant.Manager.Open(c.Ctx, key, spec)
	if errors.Is(err, cellar.ErrNoSnapshot) {
		return c.noTemplate(request.TemplateID)
	} else if err != nil {
		return err
	}
	if has := sandbox.Info().Metadata; !created && (has[optionsLabel] != own[optionsLabel] || cmp.Or(has[ingressLabel], own[ingressLabel]) != own[ingressLabel]) {
		return api.Invalid.Errorf("this idempotency key has made a sandbox with other options: use a new key, or kill sandbox %s", sandbox.ID())
	}
	c.sandbox, c.session = sandbox, c.adapter.sessionOf(c.Tenant, sandbox)
	if created {
		if err := c.endAfter(timeout); err != nil {
			return errors.Join(err, sandbox.Close())
		}
	}
	return c.replyWithTokens(http.StatusCreated)
}

// digest lets any replica tell a repeated request from one that asks for something else, such as no network.
func digest(spec cellar.Spec, lifecycle string) string {
	options := []any{spec.Environment, spec.Limits.CPUs, spec.Limits.Memory, spec.Env, spec.Metadata, spec.Network}
	if spec.Snapshot != "" || spec.AutoPause { // otherwise it must be what earlier releases stored
		options = append(options, spec.Snapshot, lifecycle)
	}
	if len(spec.Secrets) > 0 { // whose JSON has no values
		options = append(options, spec.Secrets)
	}
	encoded, _ := json.Marshal(options)
	return fmt.Sprintf("%.8x", sha256.Sum256(encoded))
}

func (c *call) noTemplate(template string) error {
	names := slices.Concat(defaultTemplates[1:], c.Tenant.Environments)
	return api.NoRoute.Errorf("there is no template %.64q, and Cellar builds none: use one of %s, or a snapshot, or have the operator name an environment so",
		template, strings.Join(names, ", "))
}

// spec turns a request into a spec, if it is within the operator's limits.
func (c *call) spec(request *createRequest) (spec cellar.Spec, err error) {
	environment, known := c.environmentOf(request.TemplateID)
	snapshot := ""
	if !known {
		if snapshot = snapshotName(request.TemplateID); snapshot == "" || !c.Tenant.Manager.Capabilities().Has(cellar.FeatureSnapshots) {
			return spec, c.noTemplate(request.TemplateID)
		}
	}
	if err := request.check(); err != nil {
		return spec, err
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
	spec = cellar.Spec{Environment: environment, Limits: limits, Env: request.EnvVars, Metadata: request.Metadata, Snapshot: snapshot, AutoPause: request.AutoPause}
	asked, err := parseEgress(request.Network, "allowPublicTraffic", "maskRequestHost")
	if err == nil {
		asked.AllowInternetAccess = request.AllowInternetAccess
		err = asked.apply(&spec, c.Tenant.Manager)
	}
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
	if err := c.sandbox.SetDeadline(time.Now().Add(timeout)); err != nil && !errors.Is(err, cellar.ErrUnsupported) {
		return err
	}
	return c.sandbox.Renew(c.Ctx, timeout)
}

// lastAtLeast resumes a paused sandbox. One that Cellar's own API made without a deadline gets none, as it lives while it is used.
func (c *call) lastAtLeast(timeout time.Duration) error {
	c.session.timing.Lock()
	defer c.session.timing.Unlock()
	switch info := c.sandbox.Info(); {
	case !isPaused(info) && time.Until(describe(info).EndAt) >= timeout:
		return nil
	case !info.Deadline.IsZero() || madeHere(info):
		return c.endAfter(timeout)
	default:
		return c.sandbox.Renew(c.Ctx, max(timeout, info.Limits.TTL))
	}
}

type timeoutRequest struct {
	Timeout *int32 `json:"timeout"`
}

// connectSandbox resumes a sandbox. It can lengthen the life of a running one, and never shortens it.
func connectSandbox(c *call) error {
	var request struct {
		timeoutRequest
		memoryRequest
		CPUCount int   `json:"cpuCount"`
		MemoryMB int64 `json:"memoryMB"`
	}
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	}
	timeout, err := c.timeout(request.Timeout)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if was := describe(c.sandbox.Info()); was.State == statePaused {
		if err := request.check(); err != nil {
			return err
		} else if cmp.Or(request.CPUCount, was.CPUCount) != was.CPUCount || cmp.Or(request.MemoryMB, was.MemoryMB) != was.MemoryMB {
			return notOffered("resuming with another size", "take a snapshot, and create a sandbox of that size from it")
		}
		status = http.StatusCreated
	}
	if err := c.lastAtLeast(timeout); err != nil {
		return err
	}
	return c.replyWithTokens(status)
}

func setTimeout(c *call) error {
	var request timeoutRequest
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	}
	if request.Timeout == nil {
		return api.Invalid.Errorf("the request has no timeout: give the seconds that the sandbox is to live from now")
	}
	if isPaused(c.sandbox.Info()) {
		return errPaused
	} else if *request.Timeout == 0 && c.sandbox.Spec().AutoPause {
		return c.pause()
	} else if *request.Timeout == 0 {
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
