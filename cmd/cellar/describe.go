package main

import (
	"crypto/rand"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/internal/python/profile"
)

func init() { register(newDescribeCommand) }

func newDescribeCommand(shared *sharedFlags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "describe FILE",
		Short: "Print the profile of a data file that a model is given",
		Long: "Print a data file's rows, columns, types, nulls and sample values, and the pandas call\n" +
			"that loads it. The file is read in a sandbox. CSV, TSV and JSON need no package;\n" +
			"xlsx needs openpyxl, and Parquet needs pyarrow.\n\n" +
			"Exits 1 when the file could not be read as a table, and 2 when nothing could be run.",
		Example: "  cellar describe sales.csv\n  cellar describe budget.xlsx --with openpyxl --json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("`cellar describe` takes one file: give its path")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			described, err := describeFile(cmd, shared, args[0])
			for n := 0; err == nil && n < len(described.Notes); n++ {
				described.Notes[n] = withFlags(described.Notes[n])
			}
			switch {
			case errors.Is(err, profile.ErrUnreadable):
				printError(cmd.ErrOrStderr(), err)
				return exitFailed
			case err != nil:
				return stopCause(cmd.Context(), err)
			case asJSON:
				err = printJSON(cmd.OutOrStdout(), described)
			default:
				_, err = io.WriteString(cmd.OutOrStdout(), described.Text())
			}
			if err == nil && described.Rows == nil {
				return exitFailed
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the profile as JSON")
	return cmd
}

func describeFile(cmd *cobra.Command, shared *sharedFlags, path string) (*profile.Profile, error) {
	attachments, err := checkAttachments([]string{path}, shared.spec.Limits)
	if err != nil {
		return nil, err
	}
	backendConfig, config := shared.briefBackendConfig(cmd.ErrOrStderr()), shared.managerConfig()
	// The profiler uses no kernel, and the copy of the file must not last.
	backendConfig.Preload, config.WorkspaceDir = []string{}, ""
	manager, err := openManager(cmd, backendConfig, config)
	if err != nil {
		return nil, err
	}
	defer closeManager(cmd, manager)
	sandbox, err := manager.Sandbox(cmd.Context(), rand.Text())
	if err != nil {
		return nil, err
	}
	// Some back ends would keep it until its TTL.
	defer func() { _ = sandbox.Close() }()
	if err := attach(cmd.Context(), sandbox, attachments); err != nil {
		return nil, err
	}
	return profile.Describe(cmd.Context(), sandbox, attachments[0].name)
}
