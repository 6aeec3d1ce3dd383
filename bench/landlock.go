package main

import (
	"context"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/landlock"
)

// Two jobs that spend much of their time naming files.
const (
	importCell = "import scipy.stats, scipy.signal, scipy.optimize"
	pytestCell = `import pathlib, subprocess, sys
for n in range(40):
    pathlib.Path(f"test_{n}.py").write_text("import pytest\n@pytest.mark.parametrize('i', range(5))\n"
        "def test(tmp_path, i):\n    (tmp_path / 'f').write_text(str(i))\n    assert (tmp_path / 'f').read_text() == str(i)\n")
subprocess.run([sys.executable, "-m", "pytest", "-q"], check=True)`
)

// comparison is one row that both back ends run.
type comparison struct {
	label  string
	round  func(*cellar.Manager) (samples, error)
	target float64
}

func benchLandlock(ctx context.Context, b *bench) error {
	firstCell := func(code string, count int) func(*cellar.Manager) (samples, error) {
		return func(manager *cellar.Manager) (samples, error) {
			return measure(count, func() (func(), error) {
				sandbox, err := open(ctx, manager, cellar.Spec{}, code)
				return func() { _ = sandbox.Close(); time.Sleep(settleTime) }, err
			})
		}
	}
	warm := func(manager *cellar.Manager) (samples, error) {
		sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell)
		if err != nil {
			return nil, err
		}
		defer func() { _ = sandbox.Close(); time.Sleep(settleTime) }()
		return measureWarm(1000, func() error { return run(ctx, sandbox, trivialCell) })
	}
	if err := b.compareWithNative(ctx, 0,
		comparison{"warm trivial cell", warm, 1.2},
		comparison{"create and a first pandas cell", firstCell(dataCell, 10), 1.5},
		comparison{"importing SciPy", firstCell(importCell, 1), 1.5},
		comparison{"a pytest suite of 200 tests", firstCell(pytestCell, 1), 1.5},
	); err != nil {
		return err
	}
	return b.compareWithNative(ctx, -1, comparison{"create and a first pandas cell, no spare ready", firstCell(dataCell, 10), 1.5})
}

func (b *bench) compareWithNative(ctx context.Context, spares int, rows ...comparison) error {
	backend, err := landlock.New(ctx, landlock.Config{Environment: cellar.Environment{Python: b.python}, Spares: spares})
	if err != nil {
		return err
	}
	brokered := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = brokered.Close() }()
	if err := brokered.Warm(ctx, cellar.Spec{}); err != nil {
		return err
	}
	return b.withManager(ctx, spares, func(native *cellar.Manager) error {
		for _, row := range rows {
			pair := []*contender{
				{label: "native: " + row.label, round: func() (samples, error) { return row.round(native) }},
				{label: "landlock: " + row.label, round: func() (samples, error) { return row.round(brokered) }},
			}
			if err := takeTurns(pair); err != nil {
				return err
			}
			b.atMost("landlock ÷ native", pair[1].taken.median()/pair[0].taken.median(), row.target)
		}
		return nil
	})
}
