package mimetype

import "testing"

func TestByName(t *testing.T) {
	const unknown = "application/octet-stream"
	for name, want := range map[string]string{
		"o/new.csv": "text/csv", "CHART.PNG": "image/png", "a.tar.gz": "application/gzip", "csv": unknown, "a.csv/b": unknown, "": unknown,
	} {
		if got := ByName(name); got != want {
			t.Errorf("%q is %s, want %s", name, got, want)
		}
	}
}
