//go:build !slim

package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/server"
)

func init() { register(newMCPCommand) }

func newMCPCommand(shared *sharedFlags) *cobra.Command {
	var logs logFlags
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer one sandbox to an MCP host, over stdin and stdout",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (outcome error) {
			if shared.workspaceDir != "" {
				return errors.New("an MCP session's workspace ends with it: drop --workspace-dir or CELLAR_WORKSPACE_DIR, and keep files in a --mount")
			}
			telemetry, err := logs.open(cmd)
			if err != nil {
				return err
			}
			defer telemetry.close()
			backendConfig, config := shared.backendConfig(cmd.ErrOrStderr()), shared.managerConfig()
			backendConfig.Spares, config.Observe, config.Logger = 1, telemetry.observer, telemetry.logger
			manager, err := openManager(cmd, backendConfig, config)
			if err != nil {
				return err
			}
			defer saveAndClose(cmd, manager, &outcome)
			return server.ServeMCP(cmd.Context(), manager, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	logs.add(cmd.Flags())
	return cmd
}
