// Package bytesize reads and writes sizes such as "2GiB".
package bytesize

import (
	"fmt"
	"strconv"
	"strings"
)

var binaryUnits = []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}

// Format writes a size in the largest binary unit that fits, such as "1.5 MiB".
func Format(size int64) string {
	value, unit := float64(size), 0
	for value >= 1024 && unit < len(binaryUnits)-1 {
		value /= 1024
		unit++
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + binaryUnits[unit]
}

// Parse reads a size. KB, MB, GB and TB are decimal; KiB, Ki and a bare K are
// binary, as in Kubernetes and Docker. Case does not matter.
func Parse(text string) (int64, error) {
	trimmed := strings.ToLower(strings.TrimSpace(text))
	number := strings.TrimRight(trimmed, "kmgtib ")
	value, err := strconv.ParseFloat(number, 64)
	scale, known := unitScale(strings.TrimSpace(trimmed[len(number):]))
	if size := value * scale; err == nil && known && size >= 0 && size < 1<<62 {
		return int64(size), nil
	}
	return 0, fmt.Errorf("%q is not a size: write it like 512MiB or 2GiB", text)
}

func unitScale(unit string) (float64, bool) {
	if unit == "" || unit == "b" {
		return 1, true
	}
	base, known := map[string]float64{"": 1024, "i": 1024, "ib": 1024, "b": 1000}[unit[1:]]
	power := strings.IndexByte("kmgt", unit[0]) + 1
	scale := 1.0
	for range power {
		scale *= base
	}
	return scale, known && power > 0
}
