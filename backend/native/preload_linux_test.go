package native

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestADefaultPreloadThatFailsIsLeftOutAndLogged(t *testing.T) {
	for name, source := range map[string]string{
		"an error": "raise ImportError('two\\nlines')",
		"an exit":  "raise SystemExit(3)",
		"a crash":  "import os; os.abort()",
		"a thread": "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()",
	} {
		t.Run(name, func(t *testing.T) {
			python := venvWith(t, map[string]string{"numpy.py": "", "pandas.py": source})
			var log bytes.Buffer
			backend := start(t, Config{Environment: cellar.Environment{Python: python}, Spares: -1})
			manager := cellar.NewManager(backend, cellar.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			got := value(t, open(t, manager, cellar.Spec{}), "import sys\n'numpy' in sys.modules, 'pandas' in sys.modules")
			if err := manager.Close(); err != nil || got != "(True, False)" {
				t.Errorf("whether NumPy and pandas are loaded: %s; closing: %v", got, err)
			}
			if !strings.Contains(log.String(), `default preload" module="pandas: `) {
				t.Errorf("the log is %s", &log)
			}
		})
	}
}

func TestPipReplacesAPackageThatOnlyThePreloadImported(t *testing.T) {
	python := venvWith(t, map[string]string{"rates.py": "version = 1"})
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: python, Preload: []string{"rates"}}, Spares: -1}))
	wheel := testenv.Wheel{Name: "rates", Version: "2", Files: map[string]string{"rates.py": "version = 2"}}
	install := "%pip install -q --no-index " + wheel.Filename()
	for want, cells := range map[string][]string{
		"(2, 6)": {"def double(): return 2 * kept\nkept = 3", install + "\nimport rates\nrates.version, double()"},
		// A cell has imported this one, so it stays until the restart.
		"(2, False)": {"import rates", install, "assert rates.version == 1", "%restart", "import sys\nhad = 'rates' in globals()\nimport rates\nrates.version, had"},
	} {
		sandbox := open(t, manager, cellar.Spec{})
		if err := sandbox.WriteFile(t.Context(), wheel.Filename(), bytes.NewReader(wheel.Bytes(t))); err != nil {
			t.Fatal(err)
		}
		var got string
		for _, code := range cells {
			got = value(t, sandbox, code)
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
