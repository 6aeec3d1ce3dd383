package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellar/cellar"
)

func (b *bench) scaled(full int) int { return max(2, int(float64(full)*b.scale)) }

func benchResume(ctx context.Context, b *bench) error {
	return b.scaledRows(ctx, benchResumeFrame, benchResumeSize, benchSecondRun)
}

func benchSnapshots(ctx context.Context, b *bench) error {
	return b.scaledRows(ctx, benchHoldUps, benchForks, benchPausedDisk)
}

func (b *bench) scaledRows(ctx context.Context, rows ...func(context.Context, *bench) error) error {
	if b.scale != 1 {
		fmt.Printf("Sizes and counts are %g of those named, so the verdicts do not count.\n", b.scale)
	}
	for _, row := range rows {
		if err := row(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// withState is withManager with a state folder and spares, as a server has.
func (b *bench) withState(ctx context.Context, use func(manager *cellar.Manager, folder string) error) error {
	folder, err := os.MkdirTemp("", "cellar-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	return b.withConfig(ctx, 0, cellar.Config{StateDir: filepath.Join(folder, "state")}, func(manager *cellar.Manager) error { return use(manager, folder) })
}

// resumer times a cell in a paused sandbox, and leaves it paused.
func resumer(ctx context.Context, label string, sandbox *cellar.Sandbox, cell string) (*contender, error) {
	return &contender{label: label, round: func() (samples, error) {
		var failure error
		taken, err := measure(3, func() (func(), error) {
			return func() {
				failure = errors.Join(failure, sandbox.Pause(ctx))
				time.Sleep(settleTime)
			}, run(ctx, sandbox, cell)
		})
		return taken, errors.Join(err, failure)
	}}, sandbox.Pause(ctx)
}

// makeSales takes a folder and a size. It writes a CSV file there, and a dill session that has read it.
const makeSales = `import dill, numpy as np, os, pandas as pd
def write(size):
    random, rows = np.random.default_rng(1), 100_000
    with open("sales.csv", "w") as file:
        while file.tell() < size:
            pd.DataFrame({
                "order": random.integers(0, 10**9, rows), "city": random.choice(["Oslo", "Rome", "Lima", "Kyiv"], rows),
                "units": random.integers(1, 100, rows), "sales": random.random(rows).round(6) * 1000, "cost": random.random(rows),
            }).to_csv(file, index=False, header=file.tell() == 0)
os.chdir(%q)
write(%d)
df = pd.read_csv("sales.csv")
dill.dump_module("session.pkl")`

func benchResumeFrame(ctx context.Context, b *bench) error {
	const read, cell = "import pandas as pd\ndf = pd.read_csv(%q)\n", "print(df['sales'].sum())"
	return b.withState(ctx, func(manager *cellar.Manager, folder string) error {
		data := filepath.Join(folder, "data")
		csv, maker := filepath.Join(data, "sales.csv"), exec.CommandContext(ctx, b.python, "-c", fmt.Sprintf(makeSales, data, b.scaled(200e6)))
		maker.Stderr = os.Stderr
		if err := errors.Join(os.Mkdir(data, 0o755), maker.Run()); err != nil {
			return err
		}
		again := b.peerContender(ctx, "a new ipykernel reads a 200 MB CSV, and sums a column", "ipykernel_first", 1, fmt.Sprintf(read, csv)+cell)
		dill := b.peerContender(ctx, "a new ipykernel loads a dill session of it", "ipykernel_first", 1,
			fmt.Sprintf("import dill\ndill.load_module(%q)\n", filepath.Join(data, "session.pkl"))+cell)
		all := []*contender{again, dill}
		for _, place := range []struct {
			label, path string
			mounts      []cellar.Mount
		}{
			{"in a mount", "/data/sales.csv", []cellar.Mount{{Host: data, Guest: "/data", ReadOnly: true}}},
			{"in the workspace", "sales.csv", nil},
		} {
			sandbox, err := open(ctx, manager, cellar.Spec{Mounts: place.mounts, Limits: cellar.Limits{Timeout: 5 * time.Minute}}, "")
			if err == nil && place.mounts == nil {
				err = upload(ctx, sandbox, csv)
			}
			if err == nil {
				err = run(ctx, sandbox, fmt.Sprintf(read, place.path))
			}
			if err != nil {
				return err
			}
			ours, err := resumer(ctx, "resume + that sum, with the CSV "+place.label, sandbox, cell)
			if err != nil {
				return err
			}
			all = append(all, ours)
		}
		if err := takeTurns(all); err != nil {
			return err
		}
		b.atLeast("reading again ÷ a resume, CSV in a mount", again.taken.median()/all[2].taken.median(), 25)
		b.atLeast("reading again ÷ a resume, CSV in the workspace", again.taken.median()/all[3].taken.median(), 25)
		b.atLeast("dill ÷ the slower resume", dill.taken.median()/max(all[2].taken.median(), all[3].taken.median()), 5)
		return nil
	})
}

func upload(ctx context.Context, sandbox *cellar.Sandbox, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(sandbox.WriteFile(ctx, filepath.Base(path), file), file.Close())
}

func benchResumeSize(ctx context.Context, b *bench) error {
	return b.withState(ctx, func(manager *cellar.Manager, _ string) error {
		var all []*contender
		for _, holder := range append([][2]string{{"", ""}}, holders(b.scaled(1e9))...) {
			label := "1 GB as " + holder[0]
			if holder[0] == "" {
				label = "nothing"
			}
			sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell+"\n"+holder[1])
			if err != nil {
				return err
			}
			ours, err := resumer(ctx, "resume + a small cell, holding "+label, sandbox, trivialCell)
			if err != nil {
				return err
			}
			all = append(all, ours)
		}
		if err := takeTurns(all); err != nil {
			return err
		}
		b.atMost("1 GB, the slower of the two ÷ nothing", max(all[1].taken.median(), all[2].taken.median())/all[0].taken.median(), 2)
		return nil
	})
}

func benchForks(ctx context.Context, b *bench) error {
	count := b.scaled(100)
	return b.withManager(ctx, 0, func(manager *cellar.Manager) error {
		source, err := open(ctx, manager, cellar.Spec{}, dataCell+"\nimport numpy\nheld = pd.DataFrame(numpy.random.default_rng().random((5_000_000, 5)))")
		if err == nil { // the template's copy of itself is made at the first save, and is no fork's
			_, err = source.Snapshot(ctx, "")
		}
		if err != nil {
			return err
		}
		before, err := availableMemory()
		if err != nil {
			return err
		}
		forks, err := source.Fork(ctx, count)
		for i := 0; i < len(forks) && err == nil; i++ {
			err = run(ctx, forks[i], "print(held.to_numpy().sum(), df.groupby('city')['sales'].sum())")
		}
		if err != nil {
			return err
		}
		after, err := availableMemory()
		b.atMost("MiB for each of 100 forks that have summed 200 MB", (before-after)/float64(count), 20)
		return err
	})
}

func benchPausedDisk(ctx context.Context, b *bench) error {
	const full = 1000
	count := b.scaled(full)
	return b.withState(ctx, func(manager *cellar.Manager, folder string) error {
		pause := func(count int) (mebibytes float64, _ error) {
			var pausers errgroup.Group
			pausers.SetLimit(4)
			for range count {
				pausers.Go(func() error {
					sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell)
					if err != nil {
						return err
					}
					return sandbox.Pause(ctx)
				})
			}
			if err := pausers.Wait(); err != nil {
				return 0, err
			}
			output, err := exec.CommandContext(ctx, "du", "-sk", folder).Output()
			if err == nil {
				_, err = fmt.Sscan(string(output), &mebibytes)
			}
			return mebibytes / 1024, err
		}
		first, err := pause(1)
		if err != nil {
			return err
		}
		started := time.Now()
		all, err := pause(count - 1)
		if err != nil {
			return err
		}
		each := (all - first) / float64(count-1)
		fmt.Printf("The first paused sandbox takes %.1f MiB, and each of the next %.1f MiB, at %.1f a second.\n", first, each, float64(count-1)/time.Since(started).Seconds())
		b.atMost("MiB of disk for each of 1,000 paused sandboxes", (first+each*(full-1))/full, 10)
		return nil
	})
}
