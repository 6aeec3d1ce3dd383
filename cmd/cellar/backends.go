package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
)

type backendOpener = func(context.Context, auto.Config) (cellar.Backend, error)

var (
	backendFlags   = map[string]func(*pflag.FlagSet) backendOpener{}
	flagOwners     = map[string]string{} // the back end that each such flag is for
	backendOpeners = map[string]backendOpener{"auto": auto.New, "native": auto.New, "landlock": auto.New, "local": auto.New}
)

// registerBackend adds a value of --backend that package auto does not make.
// Its file calls this from init. addFlags adds its own flags to the shared ones.
func registerBackend(name string, addFlags func(*pflag.FlagSet) backendOpener) {
	backendFlags[name] = addFlags
}

// addBackendFlags returns the names of all back ends.
func addBackendFlags(flags *pflag.FlagSet) []string {
	for name, addFlags := range backendFlags {
		own := pflag.NewFlagSet(name, pflag.ContinueOnError)
		backendOpeners[name] = addFlags(own)
		own.VisitAll(func(flag *pflag.Flag) { flagOwners[flag.Name] = name })
		flags.AddFlagSet(own)
	}
	return backendNames()
}

// checkBackendFlags refuses another back end's flag, or code would run elsewhere than the user thinks.
// The command named after a back end takes its flags.
func checkBackendFlags(cmd *cobra.Command, given []string, backend string) error {
	for _, name := range given {
		if owner := flagOwners[name]; owner != "" && owner != backend && !slices.Contains(strings.Fields(cmd.CommandPath()), owner) {
			return fmt.Errorf("--%s is for the %s back end: add --backend %[2]s, or drop it", name, owner)
		}
	}
	return nil
}

func backendNames() []string { return slices.Sorted(maps.Keys(backendOpeners)) }

// newBackend is a variable so that tests can run commands on a fake.
var newBackend = func(ctx context.Context, config auto.Config) (cellar.Backend, error) {
	open := backendOpeners[config.Backend]
	if config.Backend == "" {
		open = auto.New
	} else if open == nil {
		return nil, fmt.Errorf("unknown back end %q: give --backend one of %s", config.Backend, strings.Join(backendNames(), ", "))
	}
	return open(ctx, config)
}
