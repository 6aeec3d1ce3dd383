package main

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// doubting finds, when it is warmed, that its network is open.
type doubting struct {
	cellar.Backend
	found map[cellar.Feature]string
}

func (d doubting) Capabilities() cellar.Capabilities {
	capabilities := d.Backend.Capabilities()
	capabilities.Features = append(capabilities.Features, cellar.FeatureNetwork)
	capabilities.Doubts = func() map[cellar.Feature]string { return d.found }
	return capabilities
}

func (d doubting) Warm(context.Context, cellar.Request) error {
	d.found[cellar.FeatureNetwork] = "it is open"
	return nil
}

func TestDoctorSaysWhatABackEndsProbeFound(t *testing.T) {
	original := newBackend
	defer func() { newBackend = original }()
	newBackend = func(ctx context.Context, _ auto.Config) (cellar.Backend, error) {
		backend, err := local.New(ctx, local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
		return doubting{backend, map[cellar.Feature]string{}}, err
	}
	var printed strings.Builder
	root := newRootCommand()
	root.SetArgs([]string{"doctor"})
	root.SetOut(&printed)
	noError(t, root.ExecuteContext(t.Context()))
	if !regexp.MustCompile(`network +not enforced +it is open`).MatchString(printed.String()) {
		t.Errorf("it printed %s", &printed)
	}
}
