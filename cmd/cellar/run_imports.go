package main

import (
	"regexp"
	"slices"
)

// likelyImports guesses which of the data libraries the cells will import. A wrong guess only costs time.
func likelyImports(cells []cell) []string {
	matches := func(pattern string) bool {
		compiled := regexp.MustCompile(pattern)
		return slices.ContainsFunc(cells, func(c cell) bool { return compiled.MatchString(c.code) })
	}
	// Libraries read their settings as they are imported, so such code has to come first.
	if !matches(`numpy|pandas|matplotlib|seaborn`) || matches(`environ\b|putenv|%(set_)?env|pip3? +install|sys\.path|matplotlibrc`) {
		return nil
	}
	modules := []string{"numpy"}
	if matches(`pandas|seaborn`) {
		modules = append(modules, "pandas")
	}
	if matches(`matplotlib|seaborn|\.(plot|hist|boxplot)\b`) {
		modules = append(modules, "matplotlib")
	}
	return modules
}
