package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/databricks"
	"github.com/cellar/cellar/internal/text/terminal"
)

func init() {
	registerBackend("databricks", addDatabricksFlags)
	register(newDatabricksCommand)
}

func addDatabricksFlags(flags *pflag.FlagSet) backendOpener {
	flags.String("databricks-host", "", "`URL` of the workspace for --backend databricks (default $DATABRICKS_HOST)")
	flags.String("databricks-warehouse", "", "`ID` of its SQL warehouse (default $DATABRICKS_WAREHOUSE_ID)")
	function := flags.String("databricks-function", "", "`CATALOG.SCHEMA.NAME` of the function to call (default "+databricks.DefaultFunction+")")
	return func(ctx context.Context, shared auto.Config) (cellar.Backend, error) {
		if err := refuseEnvironment("Databricks", shared); err != nil {
			return nil, err
		}
		config := databricksConfig(flags, *function)
		config.Env = shared.Env
		return databricks.New(ctx, config)
	}
}

// databricksConfig leaves secrets to variables, which other users cannot list.
func databricksConfig(flags *pflag.FlagSet, function string) databricks.Config {
	return databricks.Config{
		Host: flags.Lookup("databricks-host").Value.String(), Warehouse: flags.Lookup("databricks-warehouse").Value.String(), Function: function,
	}
}

func newDatabricksCommand(*sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "databricks", Short: "Set a Databricks workspace up for --backend databricks", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "create-function CATALOG.SCHEMA.NAME",
		Short: "Create a Unity Catalog function that runs Python",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give the function's name, as CATALOG.SCHEMA.NAME")
			}
			if err := databricks.CreateFunction(cmd.Context(), databricksConfig(cmd.Flags(), args[0])); err != nil {
				return stopCause(cmd.Context(), err)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Created it. Use it with --backend databricks --databricks-function %s\n", terminal.Line(args[0]))
			return err
		},
	})
	return cmd
}
