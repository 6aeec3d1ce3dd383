package kubernetes

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

// probing returns a manager whose back end has yet to probe the network.
func (n *namespace) probing(log *strings.Builder) (*backend, *cellar.Manager) {
	b := n.backend()
	b.network.decided = false
	manager := cellar.NewManager(b, cellar.Config{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	n.t.Cleanup(func() { must(n.t, manager.Close()) })
	return b, manager
}

// The rig's CNI plugin enforces no policy.
func TestAnOpenNetworkIsReportedAndSandboxesStillWork(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	var log strings.Builder
	b, manager := n.probing(&log)
	sandbox := open(t, manager, "", cellar.Spec{Network: cellar.Network{Only: true}})
	wantValue(t, sandbox, "6 * 7", "42")
	b.network.wait(t.Context())
	if doubt := manager.Capabilities().Doubts()[cellar.FeatureNetwork]; doubt != openNetwork || !strings.Contains(log.String(), openNetwork) {
		t.Errorf("the doubt is %q, and the log %q", doubt, log.String())
	}
	if unenforced := sandbox.Info().Unenforced; !slices.Contains(unenforced, cellar.FeatureNetwork) {
		t.Errorf("the sandbox's info has %v", unenforced)
	}
	if pods := n.podNames(); len(pods) != 1 {
		t.Errorf("the probe left %v", pods)
	}
}

// A port that nothing listens on stands in for a policy that rejects connections.
func TestAProbeThatCannotConnectFindsTheNetworkClosed(t *testing.T) {
	t.Parallel()
	b, _ := newNamespace(t).probing(&strings.Builder{})
	if open, err := b.probeNetwork(t.Context(), probePort+1); open || err != nil {
		t.Errorf("got %v, %v", open, err)
	}
}

func TestTheProbeTakesNoSandboxsPlaceInTheQuota(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, `pods: "100"`, `pods: "1"`)
	b, manager := n.probing(&strings.Builder{})
	b.checkNetwork()
	eventually(t, "the listener", func() bool { return len(n.podNames()) == 1 })
	wantValue(t, open(t, manager, "", cellar.Spec{}), "1", "1")
	if doubt := b.network.doubts()[cellar.FeatureNetwork]; !strings.Contains(doubt, uncheckedNetwork) || !strings.Contains(doubt, "quota") {
		t.Errorf("the doubt is %q", doubt)
	}
}
