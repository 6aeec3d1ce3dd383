package e2b

import (
	"encoding/json"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/preview"
	"github.com/cellar/cellar/server/internal/web"
)

// ingressLabel holds a sandbox's ingress. One without it, as Cellar's own API makes them, has no open ports.
const ingressLabel = api.E2BIngressLabel

var (
	hostLabel = regexp.MustCompile(`^([0-9]{1,5})-([a-z0-9]+)$`)
	hostMask  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([\w.:\[\]-]|\$\{PORT\}){0,255}$`) })
	errNoHost = api.PortClosed.Errorf("The sandbox was not found") // E2B's words, which its clients compare
)

// ingress is the part of a request's network that says who reaches the sandbox's ports.
type ingress struct {
	AllowPublicTraffic *bool  `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
}

func ingressOf(request *createRequest) (label string, err error) {
	var in ingress
	if err := parse(request.Network, &in); err != nil {
		return "", err
	} else if !hostMask().MatchString(in.MaskRequestHost) {
		return "", api.Invalid.Errorf("maskRequestHost is %.80q: give a host name, like localhost:${PORT}", in.MaskRequestHost)
	}
	text, err := json.Marshal(in)
	return string(text), err
}

// hostDomain is what the SDKs put after PORT-ID in get_host.
func (c *call) hostDomain() string {
	base, err := c.Site.PreviewBase(c.Request)
	if _, host, _ := strings.Cut(base, "://"); err == nil {
		return host
	}
	return domain
}

// HostRoute answers for a name from get_host, by its first label. It is nil for any other label.
func (a *Adapter) HostRoute(label string) *web.Route {
	parts := hostLabel.FindStringSubmatch(label)
	if parts == nil {
		return nil
	}
	port, _ := strconv.Atoi(parts[1])
	refuse := func(x *web.Exchange, problem *api.Problem) {
		_ = x.Reply(problem.Status, event{"sandboxId": parts[2], "port": port, "code": problem.Status, "message": problem.Detail})
	}
	return &web.Route{Pattern: "preview", Public: true, Endless: true, Refuse: refuse, Handle: func(x *web.Exchange) error {
		if number := strconv.Itoa(port); number == envdPort || number == interpreterPort { // these carry the sandbox's tokens
			return notOffered("the SDKs' own calls under a sandbox's name", "set E2B_SANDBOX_URL to the same URL as E2B_API_URL")
		}
		for _, tenant := range x.Site.Directory.Listed() { // the name does not say whose it is
			sandbox, err := x.Site.LookUp(x.Ctx, tenant, parts[2])
			var in ingress
			if err != nil || json.Unmarshal([]byte(sandbox.Info().Metadata[ingressLabel]), &in) != nil {
				continue
			}
			private := in.AllowPublicTraffic != nil && !*in.AllowPublicTraffic
			if private && x.Site.Directory.Redeem(x.Request.Header.Get(trafficHeader), trafficSubject(sandbox.ID())) != tenant {
				return api.Forbidden.Errorf("the sandbox takes no public traffic: send its token in the header %s", trafficHeader)
			}
			if err := x.Enter(tenant); err != nil {
				return err
			}
			c := &call{Exchange: x, adapter: a, sandbox: sandbox, session: a.sessionOf(tenant, sandbox)}
			return c.forward(port, strings.ReplaceAll(in.MaskRequestHost, "${PORT}", parts[1]))
		}
		return errNoHost
	}}
}

func (c *call) forward(port int, host string) error {
	if err := c.wake(); isGone(err) || err == errPaused { //nolint:errorlint // wake returns it as it is
		return errNoHost
	} else if err != nil {
		return err
	}
	c.Request.Header.Del(trafficHeader)
	return preview.Forward(c.Ctx, c.Exchange, port, host, func() (net.Conn, error) { return c.sandbox.Dial(c.Ctx, port) })
}
