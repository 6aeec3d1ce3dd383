package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/disk/lock"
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

type graded struct {
	ID       json.RawMessage `json:"id,omitempty"`
	Line     int             `json:"line"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	*cellar.Judgement
	Digest string `json:"digest"`
}

// results is where verdicts go, with those that are there already.
type results struct {
	file    *os.File // nil for standard output
	earlier map[string][]cellar.Verdict

	mu  sync.Mutex
	out io.Writer
}

func openResults(path, programs string, stdout io.Writer) (_ *results, err error) {
	r := &results{out: stdout, earlier: map[string][]cellar.Verdict{}}
	if path == "" {
		return r, nil
	} else if _, err := os.Stat(programs); err != nil {
		return nil, explainFileError("read", programs, err)
	} else if r.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return nil, explainFileError("write", path, err)
	}
	r.out = r.file
	if taken, err := lock.Try(r.file); err == nil && !taken {
		r.close()
		return nil, fmt.Errorf("another run is writing to %s: wait for it, or give another --out", path)
	} else if err := r.resume(); err != nil {
		r.close()
		return nil, fmt.Errorf("cannot go on with %s: %w; give --out a new file", path, err)
	}
	return r, nil
}

// resume reads the verdicts so far, and drops the half of one that a kill has left.
func (r *results) resume() error {
	if info, err := r.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	var whole int64
	for lines := bufio.NewReader(r.file); ; {
		line, err := lines.ReadBytes('\n')
		var earlier struct {
			Digest  string
			Verdict cellar.Verdict
		}
		isVerdict := json.Unmarshal(line, &earlier) == nil && earlier.Digest != ""
		switch {
		case errors.Is(err, io.EOF) && (len(line) == 0 || isVerdict || line[0] == '{' && !json.Valid(line)):
			_, err = r.file.Seek(whole, io.SeekStart)
			return errors.Join(err, r.file.Truncate(whole))
		case !isVerdict:
			return errors.New("it holds something other than verdicts")
		}
		whole += int64(len(line))
		r.earlier[earlier.Digest] = append(r.earlier[earlier.Digest], earlier.Verdict)
	}
}

// take returns a verdict from an earlier run. Lines that are the same each have their own.
func (r *results) take(digest string) (cellar.Verdict, bool) {
	verdicts := r.earlier[digest]
	if len(verdicts) == 0 {
		return "", false
	}
	r.earlier[digest] = verdicts[1:]
	return verdicts[0], true
}

func (r *results) add(program *submitted, judgement *cellar.Judgement) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return printJSON(r.out, graded{program.ID, program.line, program.Metadata, judgement, program.digest})
}

func (r *results) close() {
	if r.file != nil {
		_ = r.file.Close() // each line has been written
	}
}
