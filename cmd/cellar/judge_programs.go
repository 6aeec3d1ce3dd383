package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cellar/cellar/internal/api"
)

const maxProgramLine = 256 << 20

// submitted is a line of the file that `cellar judge` reads.
type submitted struct {
	// ID and Metadata are the caller's own, and come back with the verdict.
	ID       json.RawMessage `json:"id"`
	Metadata json.RawMessage `json:"metadata"`
	api.Program

	line   int
	text   []byte // until the next line is read
	digest string
}

func readPrograms(path string, each func(*submitted) error) error {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, and is read twice: save the programs in one", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return explainFileError("read", path, err)
	}
	defer func() { _ = file.Close() }()
	lines, found := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop))), false
	lines.Buffer(nil, maxProgramLine)
	for number := 1; lines.Scan(); number++ {
		program := &submitted{line: number, text: bytes.TrimSpace(lines.Bytes())}
		if len(program.text) == 0 {
			continue
		} else if err := program.decode(); err != nil {
			return fmt.Errorf(`line %d of %s is malformed (%.200w): write each on one line, like {"id": 1, "code": "...", "cases": [{"stdin": "...", "expected": "..."}]}`, number, path, err)
		} else if err := each(program); err != nil {
			return err
		}
		found = true
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("cannot read %s, in lines of up to 256 MiB: %w", path, err)
	} else if !found {
		return fmt.Errorf("%s has no programs: write one on each line", path)
	}
	return nil
}

// decode refuses unknown fields, since a misspelt "expected" would let every program pass.
func (s *submitted) decode() error {
	decoder := json.NewDecoder(bytes.NewReader(s.text))
	decoder.DisallowUnknownFields()
	var code struct{ Code *string }
	switch err := cmp.Or(decoder.Decode(s), json.Unmarshal(s.text, &code)); {
	case !utf8.Valid(s.text):
		return errors.New("it is not UTF-8")
	case err == nil && code.Code == nil:
		return errors.New("it has no code")
	default:
		return err
	}
}

// digestOf tells whether a verdict from an earlier run is for this very line and limits.
func digestOf(line []byte, cpuTime time.Duration, memory int64) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%d %d %s", cpuTime, memory, line)))
}
