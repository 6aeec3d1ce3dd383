package cellartest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

// testRefusals asks for each feature that a caller can ask for. One that is not
// declared must be refused by name, and one that is must not be.
func (s *suite) testRefusals(t *testing.T) {
	ask := func(feature cellar.Feature, needs features, request func(*testing.T) error) {
		s.test(t, "features/"+string(feature), needs, func(t *testing.T) {
			err := request(t)
			if s.has(feature) {
				must(t, err)
			} else if !errors.Is(err, cellar.ErrUnsupported) || !strings.Contains(err.Error(), string(feature)) {
				t.Fatalf("%s is not declared, and was not refused by name: %v", feature, err)
			}
		})
	}
	for feature, spec := range map[cellar.Feature]cellar.Spec{
		cellar.FeatureMemoryLimit:  {Limits: cellar.Limits{Memory: 1 << 30}},
		cellar.FeatureStrictMemory: {StrictMemory: true},
		cellar.FeatureDiskLimit:    {Limits: cellar.Limits{Disk: 64 << 20}},
		cellar.FeatureProcessLimit: {Limits: cellar.Limits{Processes: 100}},
		cellar.FeatureCPULimit:     {Limits: cellar.Limits{CPUs: 1}},
		cellar.FeatureEnv:          {Env: map[string]string{"A": "b"}},
		cellar.FeatureMounts:       {Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data", ReadOnly: true}}},
		cellar.FeatureNetwork:      {Network: cellar.Network{Allow: []string{"unused.invalid"}}},
		cellar.FeatureSecrets:      {Secrets: []cellar.Secret{{Name: "KEY", Value: "unused", Hosts: []string{"unused.invalid"}}}},
		cellar.FeatureFunctions:    {Functions: []cellar.Function{echoFunction()}},
	} {
		ask(feature, nil, func(t *testing.T) error {
			return failure(s.manager.RunOnce(t.Context(), cellar.Job{Code: "pass", Spec: spec}))
		})
	}
	ask(cellar.FeatureFiles, nil, func(t *testing.T) error {
		return failure(s.manager.RunOnce(t.Context(), cellar.Job{Code: "open('a')", Files: []cellar.File{{Path: "a"}}}))
	})
	ask(cellar.FeatureState, nil, func(t *testing.T) error { return openAndClose(t.Context(), s.manager) })
	ask(cellar.FeatureWorkspaces, features{cellar.FeatureState}, func(t *testing.T) error {
		return openAndClose(t.Context(), manage(t, s.newBackend(t), cellar.Config{WorkspaceDir: t.TempDir()}))
	})
	ask(cellar.FeatureKernels, features{cellar.FeatureState}, func(t *testing.T) error {
		return failure(s.open(t, cellar.Spec{}).Kernel("other").Run(t.Context(), "pass"))
	})
	ask(cellar.FeatureLanguages, features{cellar.FeatureState}, func(t *testing.T) error {
		return s.open(t, cellar.Spec{}).Kernel("bash:default").Close(t.Context())
	})
	ask(cellar.FeatureWatching, features{cellar.FeatureState}, func(t *testing.T) error {
		_, err := s.open(t, cellar.Spec{}).Watch(t.Context(), ".", false)
		return err
	})
	ask(cellar.FeatureShell, features{cellar.FeatureState}, func(t *testing.T) error {
		return failure(s.open(t, cellar.Spec{}).Shell(t.Context(), "true"))
	})
	ask(cellar.FeatureStdin, features{cellar.FeatureState, cellar.FeatureShell}, func(t *testing.T) error {
		return failure(s.open(t, cellar.Spec{}).Shell(t.Context(), "cat", cellar.WithStdin(strings.NewReader("a"))))
	})
	ask(cellar.FeatureBackground, features{cellar.FeatureState, cellar.FeatureShell}, func(t *testing.T) error {
		_, err := s.open(t, cellar.Spec{}).Start(t.Context(), "true")
		return err
	})
	ask(cellar.FeatureTerminals, features{cellar.FeatureState, cellar.FeatureShell}, func(t *testing.T) error {
		_, err := s.open(t, cellar.Spec{}).Start(t.Context(), "true", cellar.WithTerminal(cellar.TerminalSize{Cols: 80, Rows: 24}))
		return err
	})
	ask(cellar.FeatureShellSessions, features{cellar.FeatureState, cellar.FeatureShell}, func(t *testing.T) error {
		return failure(s.open(t, cellar.Spec{}).Shell(t.Context(), "true", cellar.WithSession("main")))
	})
	if !s.has(cellar.FeaturePorts) { // otherwise it takes a server, which its own cases have
		ask(cellar.FeaturePorts, features{cellar.FeatureState}, func(t *testing.T) error {
			_, err := s.open(t, cellar.Spec{}).Dial(t.Context(), 8000)
			return err
		})
	}

	s.test(t, "features/are named and known", nil, func(t *testing.T) {
		capabilities := s.manager.Capabilities()
		if capabilities.Name == "" {
			t.Error("the back end has no name")
		}
		for _, feature := range capabilities.Features {
			if !slices.Contains(cellar.AllFeatures(), feature) {
				t.Errorf("%q is not a feature", feature)
			}
		}
	})
}

// failure turns a result that is not ok into an error.
func failure(result *cellar.Result, err error) error {
	if err == nil && result.Status != cellar.StatusOK {
		return errors.New(summarize(result))
	}
	return err
}

func openAndClose(ctx context.Context, manager *cellar.Manager) error {
	sandbox, err := manager.Sandbox(ctx, newKey())
	if err != nil {
		return err
	}
	return sandbox.Close()
}
