//go:build !slim

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/vm"
)

func init() {
	registerBackend("vm", addVMFlags)
	register(newVMCommand)
}

func addVMFlags(flags *pflag.FlagSet) backendOpener {
	var config vm.Config
	flags.StringVar(&config.Kernel, "vm-kernel", "", "`PATH` of a Linux kernel for --backend vm (default: the image's, or that of \"cellar vm get-kernel\")")
	flags.StringVar(&config.Accelerator, "vm-accel", "", "`NAME` of its accelerator: kvm, hvf, or tcg for emulation (default kvm, or hvf on macOS)")
	return func(ctx context.Context, shared auto.Config) (cellar.Backend, error) {
		if shared.Runtime != "" {
			return nil, errors.New("--runtime is Docker's, and a virtual machine has none: drop it")
		}
		config.Environment, config.Environments = defaultEnvironment(shared), shared.Environments
		config.Spares, config.Progress = shared.Spares, shared.Progress
		return vm.New(ctx, config)
	}
}

func newVMCommand(*sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "vm", Short: "Set this machine up for --backend vm", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use: "get-kernel", Short: "Put Debian's current cloud kernel in the cache, and print its path", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := vm.GetKernel(cmd.Context())
			if err != nil {
				return stopCause(cmd.Context(), err)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	})
	return cmd
}
