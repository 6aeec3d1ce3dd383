package profile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The arguments that a profile may give, in the order in which they are written.
var (
	fileArguments = []string{
		"sheet_name", "sep", "encoding", "engine", "lineterminator", "quotechar", "escapechar", "skipinitialspace", "comment", "skiprows", "header",
		"nrows", "decimal", "thousands", "lines", "orient", "record_path", "max_level", "convert_axes", "precise_float",
	}
	columnArguments = []string{"usecols", "names", "dtype", "na_values", "parse_dates", "date_format", "convert_dates"}
)

// code writes the call with the named arguments. Only literals come from the sandbox.
func (p *Profile) code(groups ...[]string) string {
	if p.Reader == "" {
		return ""
	}
	file := p.Path
	if strings.HasPrefix(file, "~") || strings.Contains(file, ":") { // or pandas sees a home folder or a URL
		file = strings.Replace("./"+file, ".//", "/", 1)
	}
	setup, parts := "", []string{literal(file)}
	if p.Reader == "json_normalize" {
		setup, parts[0] = "import json, pathlib; ", "json.loads(pathlib.Path("+parts[0]+").read_bytes())"
	}
	for _, name := range slices.Concat(groups...) {
		if value, given := p.Arguments[name]; given {
			parts = append(parts, name+"="+literal(value))
		}
	}
	return fmt.Sprintf("%sdf = pd.%s(%s)", setup, p.Reader, strings.Join(parts, ", "))
}

// literal writes a JSON value as Python, on one line.
func literal(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return strconv.Quote(value) // for valid UTF-8, Python reads Go's escapes alike
	case json.Number:
		return value.String()
	case bool:
		if value {
			return "True"
		}
		return "False"
	case []any:
		for _, item := range value {
			parts = append(parts, literal(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, literal(key)+": "+literal(value[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return "None"
}
