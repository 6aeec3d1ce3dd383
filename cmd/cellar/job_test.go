package main

import (
	"path/filepath"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestRunOnAStatelessBackEnd(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureIsolation}}
	fake.Queue(cellar.Result{Stdout: "42\n"})
	invoke(t, fake, "", "run", "-c", "print(42)").exits(0).prints("42\n")

	fake = &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureIsolation}}
	invoke(t, fake, "", "run", "-c", "x = 1", "-c", "x").exits(2, `"state"`)
	attached := placeFile(t, filepath.Join(t.TempDir(), "a.csv"), "1")
	invoke(t, fake, "", "run", "-c", "1", "--file", attached).exits(2, `"files"`)
	if calls := fake.Calls(); len(calls) > 0 {
		t.Errorf("refused cells ran: %v", calls)
	}
}

func TestAJobTakesAndSavesFiles(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureFiles}}
	fake.Queue(cellar.Result{Files: []cellar.File{{Path: "made.txt", Content: []byte("made")}}})
	out := t.TempDir()
	invoke(t, fake, "", "run", "-c", "1", "--file", placeFile(t, filepath.Join(t.TempDir(), "a.csv"), "1"), "--out", out).exits(0)
	holdsContent(t, filepath.Join(out, "made.txt"), "made")
}
