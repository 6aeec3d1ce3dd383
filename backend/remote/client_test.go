package remote

import "testing"

func TestASegmentNeverEndsInZOrStandsForAnotherRoute(t *testing.T) {
	for name, want := range map[string]string{"a.gz": "a.g%7A", "z/b": "z%2Fb", "..": "%2E%2E"} {
		if got := escape(name); got != want {
			t.Errorf("%q goes as %q, want %q", name, got, want)
		}
	}
}
