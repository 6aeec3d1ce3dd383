//go:build slim

package main

// The slim tag leaves out whatever needs a large SDK, so that a first build is quick.
// This file stands in for those parts, and says how to get them.

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
)

const (
	dockerImageNote = ""
	unknownFlagNote = ", or build without `-tags slim` for the --kube, --mcp and --vm flags"
)

func offerTools(*cobra.Command, *sharedFlags) {}

func leftOut(part string) error {
	return fmt.Errorf("%s is left out of this build: build without `-tags slim`, as in `go install ./cmd/cellar`", part)
}

func init() {
	for _, name := range []string{"kubernetes", "vm"} {
		backendOpeners[name] = func(context.Context, auto.Config) (cellar.Backend, error) {
			return nil, leftOut("the " + name + " back end")
		}
	}
	for _, name := range []string{"ask", "mcp", "serve", "vm"} {
		register(func(*sharedFlags) *cobra.Command {
			return &cobra.Command{
				Use: name, Short: "Left out of this build by -tags slim", DisableFlagParsing: true,
				RunE: func(cmd *cobra.Command, _ []string) error { return leftOut("`" + cmd.CommandPath() + "`") },
			}
		})
	}
}
