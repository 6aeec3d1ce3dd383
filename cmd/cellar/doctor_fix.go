package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/internal/linux/apparmor"
)

// addFixFlag gives doctor its --fix. That makes no sandbox, as one made by root would prove nothing for the user.
func addFixFlag(doctor *cobra.Command) {
	fix := doctor.Flags().Bool("fix", false, "with sudo: install the AppArmor profile that Ubuntu 24.04 and later need")
	diagnose := doctor.RunE
	doctor.RunE = func(cmd *cobra.Command, args []string) error {
		if *fix {
			return allowNamespaces(cmd, apparmor.Host())
		}
		return diagnose(cmd, args)
	}
	doctor.MarkFlagsMutuallyExclusive("fix", "json")
}

func allowNamespaces(cmd *cobra.Command, system apparmor.System) error {
	if !system.Restricts() {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "Nothing was changed: AppArmor does not restrict user namespaces here. `cellar doctor` names any other fix.")
		return err
	}
	program, err := os.Executable()
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		return err
	}
	profile, err := system.Install(cmd.Context(), program)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Installed %s. Whatever program is at %s may now make user namespaces.\n"+
		"Check it with `cellar doctor`, without sudo.\nTo undo it: sudo apparmor_parser --remove %[1]s && sudo rm %[1]s\n", profile, program)
	return err
}
