package kubernetes

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// BenchmarkSandbox times a first pandas cell with and without a spare, and a cell after that.
func BenchmarkSandbox(b *testing.B) {
	const first = "import pandas\npandas.DataFrame({'a': [1, 1], 'b': [2, 3]}).groupby('a').b.sum().item()"
	n := newNamespace(b)
	for name, spares := range map[string]int{"cold": -1, "spare": 1} {
		manager := n.replica(func(c *Config) { c.Environment.Image, c.Spares = testenv.DataImage, spares })
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				must(b, manager.Warm(b.Context(), cellar.Spec{}))
				b.StartTimer()
				sandbox := open(b, manager, "", cellar.Spec{})
				wantValue(b, sandbox, first, "5")
				b.StopTimer()
				must(b, sandbox.Close())
				b.StartTimer()
			}
		})
		must(b, manager.Close())
	}
	sandbox := open(b, n.replica(), "", cellar.Spec{})
	b.Run("cell", func(b *testing.B) {
		for b.Loop() {
			for range 100 {
				wantValue(b, sandbox, "1", "1")
			}
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(100*b.N), "ns/op")
	})
}
