package main

import (
	"strings"
	"testing"
)

func TestLikelyImports(t *testing.T) {
	for code, want := range map[string]string{
		"print(1)":                         "",
		"import numpy":                     "numpy",
		"import pandas as pd":              "numpy pandas",
		"import pandas\ndf.plot()":         "numpy pandas matplotlib",
		"import pandas, matplotlib.pyplot": "numpy pandas matplotlib",
		"import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport numpy": "",
		"%pip install pandas==2.0":                                     "",
	} {
		if got := strings.Join(likelyImports([]cell{{code: "pass"}, {code: code}}), " "); got != want {
			t.Errorf("%q gave %q, not %q", code, got, want)
		}
	}
}
