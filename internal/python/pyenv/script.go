package pyenv

import (
	"errors"
	"fmt"
	"strings"

	"github.com/BurntSushi/toml"
)

const (
	headerStart   = "# /// script"
	headerEnd     = "# ///"
	maxHeaderSize = 32 << 10
)

// Script is what a script's PEP 723 header asks for.
type Script struct {
	Dependencies   []string
	RequiresPython string
}

// ParseScript reads and checks the PEP 723 header of source. Without a header
// it returns the zero value. Tool tables, which could name an index, are ignored.
func ParseScript(source string) (Script, error) {
	header, err := scriptHeader(source)
	if err != nil || header == "" {
		return Script{}, err
	}
	var fields struct {
		Dependencies   []string `toml:"dependencies"`
		RequiresPython string   `toml:"requires-python"`
	}
	if _, err := toml.Decode(header, &fields); err != nil {
		return Script{}, fmt.Errorf(`the script's header cannot be read (%s); write it like # dependencies = ["pandas"]`, oneLine(err.Error()))
	}
	_, err = normalizeRequirements(fields.Dependencies)
	if err == nil {
		_, err = satisfies("3", fields.RequiresPython)
	}
	if err != nil {
		return Script{}, fmt.Errorf("in the script's header: %w", err)
	}
	return Script(fields), nil
}

// scriptHeader returns the header's TOML. As the PEP asks, a block ends at the
// last closing line in its run of comments, and an unclosed block is ignored.
func scriptHeader(source string) (string, error) {
	if !strings.Contains(source, headerStart) {
		return "", nil
	}
	var headers []string
	var block strings.Builder
	inside, end := false, -1
	for line := range strings.SplitSeq(strings.TrimPrefix(source, "\ufeff")+"\n", "\n") {
		line = strings.TrimRight(line, " \t\r")
		switch {
		case line == headerStart && end >= 0:
			headers = append(headers, "")
		case !inside:
			inside = line == headerStart
		case line == "#" || strings.HasPrefix(line, "# "):
			if line == headerEnd {
				end = block.Len()
			}
			block.WriteString(strings.TrimPrefix(line[1:], " ") + "\n")
		default:
			if end >= 0 {
				headers = append(headers, block.String()[:end])
			}
			inside, end = false, -1
			block.Reset()
		}
	}
	switch {
	case len(headers) == 0:
		return "", nil
	case len(headers) > 1:
		return "", errors.New(`the script has more than one "# /// script" header; merge them`)
	case len(headers[0]) > maxHeaderSize:
		return "", fmt.Errorf("the script's header is over the limit of %d KiB; shorten it", maxHeaderSize>>10)
	}
	return headers[0], nil
}
