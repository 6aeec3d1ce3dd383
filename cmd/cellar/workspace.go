package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/terminal"
)

// defaultTenant is the tenant of CELLAR_TOKEN, or of the token that a server makes.
const defaultTenant = "default"

func init() { register(newWorkspaceCommand) }

func newWorkspaceCommand(shared *sharedFlags) *cobra.Command {
	group := &cobra.Command{Use: "workspace", Short: "Find or remove a lasting workspace under --workspace-dir"}
	requireSubcommand(group)
	tenant := group.PersistentFlags().String("tenant", "", "`NAME` of the server's tenant whose key it is (default: this command's own, or else the tenant default)")
	add := func(verb, short string, act func(cmd *cobra.Command, manager *cellar.Manager, key, path string) error) {
		group.AddCommand(&cobra.Command{Use: verb + " KEY", Short: short, RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || shared.workspaceDir == "" {
				return errors.New("name one workspace: give --workspace-dir DIR and one KEY")
			}
			manager, err := openManager(cmd, shared.briefBackendConfig(cmd.ErrOrStderr()), shared.managerConfig())
			if err != nil {
				return err
			}
			defer closeManager(cmd, manager)
			tenants := []string{*tenant}
			if *tenant == "" {
				tenants = append(tenants, defaultTenant)
			}
			for _, name := range tenants {
				owner := manager.Tenant(name, 0)
				path, err := owner.WorkspacePath(args[0])
				if err != nil {
					return err
				} else if _, err := os.Lstat(path); err == nil {
					return act(cmd, owner, args[0], terminal.Line(path))
				}
			}
			return fmt.Errorf("%s has no workspace for %q: check the key, --tenant and --workspace-dir", shared.workspaceDir, args[0])
		}})
	}
	add("path", "Print the folder of a key's workspace", func(cmd *cobra.Command, _ *cellar.Manager, _, path string) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), path)
		return err
	})
	add("remove", "Delete a key's workspace", func(cmd *cobra.Command, manager *cellar.Manager, key, path string) error {
		if err := manager.RemoveWorkspace(cmd.Context(), key); err != nil {
			return err
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "removed", path)
		return err
	})
	return group
}
