// Command bench times Cellar beside its peers in one run, and checks the ratios
// against the targets. `make bench` sets up the interpreter that it needs.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
)

// The first cell of an analysis, and a cell that does next to nothing.
const (
	dataCell = `import pandas as pd, matplotlib.pyplot as plt
df = pd.DataFrame({"city": ["Oslo", "Rome", "Lima", "Oslo"] * 25, "sales": [1.5, 2.0, 3.25, 4.0] * 25})
print(df.groupby("city")["sales"].sum())`
	trivialCell = "1 + 1"
)

type section struct {
	name string
	run  func(context.Context, *bench) error
}

var sections = []section{
	{"create", benchCreate}, {"warm", benchWarm}, {"memory", benchMemory},
	{"grading", benchGrading}, {"recovery", benchRecovery}, {"functions", benchFunctions}, {"http", benchHTTP}, {"throwaway", benchThrowAway}, {"command", benchCommand},
	{"landlock", benchLandlock},
	{"resume", benchResume}, {"snapshots", benchSnapshots},
	{"previews", benchPreviews},
}

func main() {
	b := &bench{}
	flag.StringVar(&b.python, "python", "", "an interpreter with bench/requirements.txt installed")
	flag.StringVar(&b.binary, "cellar", "bin/cellar", "the built command")
	flag.StringVar(&b.chart, "chart", "", "an SVG file in which to draw the create section")
	flag.Float64Var(&b.scale, "scale", 1, "the share of its full sizes at which to try out the sections resume and snapshots, in one round")
	only := flag.String("only", "", "sections to run, with commas between; all by default")
	flag.Parse()
	if b.scale < 1 {
		rounds = 1
	}
	for _, each := range sections {
		if *only != "" && !slices.Contains(strings.Split(*only, ","), each.name) {
			continue
		}
		fmt.Printf("\n%-58s %10s %10s\n", "# "+each.name, "median", "p99")
		if err := each.run(context.Background(), b); err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", each.name, err)
			os.Exit(2)
		}
	}
	fmt.Printf("\n%d targets met, %d missed\n", b.met, b.missed)
	if b.missed > 0 {
		os.Exit(1)
	}
}
