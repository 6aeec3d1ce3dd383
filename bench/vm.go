package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vm"
)

func init() { sections = append(sections, section{"vm", benchVM}) }

// benchVM starts from an empty cache, and emulates unless CELLAR_TEST_VM_ACCEL names an accelerator.
func benchVM(ctx context.Context, b *bench) error {
	archive := os.Getenv("CELLAR_TEST_IMAGES")
	if archive == "" {
		fmt.Println("not run: install QEMU, and set CELLAR_TEST_IMAGES=$(scripts/rig-image)")
		return nil
	}
	cache, err := os.MkdirTemp("", "cellar-bench-")
	if err != nil {
		return err
	}
	usual := os.Getenv("CELLAR_CACHE_DIR")
	defer func() { _, _ = os.RemoveAll(cache), os.Setenv("CELLAR_CACHE_DIR", usual) }()
	_ = os.Setenv("CELLAR_CACHE_DIR", cache)
	if _, err := vm.GetKernel(ctx); err != nil {
		return err
	}
	return errors.Join(withMachines(ctx, archive, -1, func(manager *cellar.Manager) error { return benchSavedMachine(ctx, b, manager) }),
		withMachines(ctx, archive, 1, func(manager *cellar.Manager) error {
			warm := func() { _ = manager.Warm(ctx, cellar.Spec{}) } // a failure shows in the next create
			warm()
			_, err := timeFirstCells(ctx, manager, "vm, from a spare: create + first pandas cell", 3, warm)
			return err
		}))
}

func withMachines(ctx context.Context, archive string, spares int, use func(*cellar.Manager) error) error {
	backend, err := vm.New(ctx, vm.Config{
		Environment: cellar.Environment{Image: archive + ":" + dockerImage}, Accelerator: cmp.Or(os.Getenv("CELLAR_TEST_VM_ACCEL"), "tcg"), Spares: spares,
	})
	if err != nil {
		return err
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	return errors.Join(use(manager), manager.Close())
}

func timeFirstCells(ctx context.Context, manager *cellar.Manager, label string, count int, between func()) (samples, error) {
	taken, err := measure(count, func() (func(), error) {
		sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell)
		return func() {
			_ = sandbox.Close()
			between()
		}, err
	})
	if err != nil {
		return nil, err
	}
	return taken.show(label), nil
}

func benchSavedMachine(ctx context.Context, b *bench, manager *cellar.Manager) error {
	// With no spares, this is the boot, the imports and the save.
	booted, err := measure(1, func() (func(), error) { return nil, manager.Warm(ctx, cellar.Spec{}) })
	if err != nil {
		return err
	}
	booted.show("vm: boot + import")
	var totals, translated [2]float64
	for i := range totals {
		if _, err := open(ctx, manager, cellar.Spec{}, dataCell); err != nil {
			return err
		}
		totals[i], translated[i] = childrensMemory()
	}
	// An idle sandbox maps only a part of the saved machine. Linux can drop the rest from memory, so the target leaves it out.
	saved, second := savedMemory(ctx), totals[1]-totals[0]
	fmt.Printf("MiB for the saved machine: %.0f; mapped by the first idle vm: %.0f; added by the second: %.0f\n", saved, totals[0], second)
	fmt.Printf("  %-56s %10.2f\n", "second idle vm ÷ first, with all its saved machine", second/(saved+second))
	fmt.Printf("  %-56s %10.2f\n", "second idle vm ÷ first, less the emulator's code", (second-translated[1]+translated[0])/(totals[0]-translated[0]))
	b.atMost("second idle vm ÷ first, in memory", second/totals[0], 0.33)
	restored, err := timeFirstCells(ctx, manager, "vm, from the saved machine: create + first pandas cell", 3, func() {})
	if err == nil {
		b.atLeast("boot + import ÷ from the saved machine", booted.median()/restored.median(), 10)
	}
	return err
}

// savedMemory is, in MiB, the part of the saved machine's sparse memory that its boot has filled.
func savedMemory(ctx context.Context) float64 {
	files, _ := filepath.Glob(filepath.Join(os.Getenv("CELLAR_CACHE_DIR"), "vm", "machine-*", "memory"))
	printed, _ := exec.CommandContext(ctx, "du", append([]string{"-k", "--"}, files...)...).Output()
	var kibibytes float64
	_, _ = fmt.Sscan(string(printed), &kibibytes) // without a figure, the target is missed
	return kibibytes / 1024
}

// childrensMemory adds up, in MiB, the proportional memory of this process's children, and
// the part of it that can be both written and run, where an emulator keeps what it has translated.
func childrensMemory() (total, translated float64) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for pid := range strings.FieldsSeq(string(children)) {
			mappings, _ := os.ReadFile("/proc/" + pid + "/smaps") // one that has ended has none
			isCode := false
			for line := range strings.Lines(string(mappings)) {
				var kibibytes float64
				if fields := strings.Fields(line); !strings.HasSuffix(fields[0], ":") {
					isCode = fields[1] == "rwxp"
				} else if _, err := fmt.Sscanf(line, "Pss: %f", &kibibytes); err == nil {
					if total += kibibytes / 1024; isCode {
						translated += kibibytes / 1024
					}
				}
			}
		}
	}
	return total, translated
}
