package bytesize

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "512": 512, "7B": 7, "2GiB": 2 << 30, " 1.5 mib ": 3 << 19, "256Mi": 256 << 20, "512m": 512 << 20, "2GB": 2e9, "1kb": 1000, "1T": 1 << 40,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%q is %d (%v), want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "GiB", "-1", "lots", "1,5G", "2GG", "1iB", "1bb", "1 G B", "NaN", "inf", "9999999999T"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestFormat(t *testing.T) {
	for size, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1024: "1 KiB", 3 << 19: "1.5 MiB", 100 << 30: "100 GiB", 1 << 60: "1024 PiB"} {
		if got := Format(size); got != want {
			t.Errorf("%d is %q, want %q", size, got, want)
		}
	}
}
