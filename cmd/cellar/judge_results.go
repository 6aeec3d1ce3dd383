package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/lock"
	"github.com/cellar/cellar/internal/text/terminal"
)

type graded struct {
	ID       json.RawMessage `json:"id,omitempty"`
	Line     int             `json:"line"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	*cellar.Judgement
	Digest string `json:"digest"`
}

// place is a line of the programs' file, as it was when it was graded.
type place struct {
	Line   int
	Digest string
}

type earlierVerdict struct {
	place
	Verdict cellar.Verdict
}

// results is where verdicts go, with those that are there already.
type results struct {
	file    *os.File         // nil for standard output
	earlier []earlierVerdict // in the file's order
	done    map[place]cellar.Verdict

	mu  sync.Mutex
	out io.Writer
}

func openResults(path, programs string, stdout io.Writer) (_ *results, err error) {
	r := &results{out: stdout, done: map[place]cellar.Verdict{}}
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
		var earlier earlierVerdict
		isVerdict := json.Unmarshal(line, &earlier) == nil && earlier.Digest != ""
		switch {
		case errors.Is(err, io.EOF) && (len(line) == 0 || isVerdict || line[0] == '{' && !json.Valid(line)):
			_, err = r.file.Seek(whole, io.SeekStart)
			return errors.Join(err, r.file.Truncate(whole))
		case !isVerdict:
			return errors.New("it holds something other than verdicts")
		}
		whole += int64(len(line))
		r.earlier = append(r.earlier, earlier)
	}
}

// match gives each earlier verdict to one of the programs. If these were edited, it keeps
// a reader from finding two verdicts for one of them, or one under another's line number.
func (r *results) match(programs []place, notes io.Writer) error {
	unclaimed := map[place][]int{}
	for i, earlier := range r.earlier {
		unclaimed[earlier.place] = append(unclaimed[earlier.place], i)
	}
	lines := make([]int, len(r.earlier)) // where each verdict's program is now, or 0
	claim := func(program, key place) {
		if _, done := r.done[program]; !done && len(unclaimed[key]) > 0 {
			i := unclaimed[key][0]
			lines[i], r.done[program], unclaimed[key] = program.Line, r.earlier[i].Verdict, unclaimed[key][1:]
		}
	}
	for _, program := range programs {
		claim(program, program)
	}
	if len(r.done) == len(r.earlier) {
		return nil
	}
	for i, earlier := range r.earlier {
		if anywhere := (place{Digest: earlier.Digest}); lines[i] == 0 {
			unclaimed[anywhere] = append(unclaimed[anywhere], i)
		}
	}
	for _, program := range programs {
		claim(program, place{Digest: program.Digest})
	}
	old, err := os.CreateTemp(filepath.Dir(r.file.Name()), filepath.Base(r.file.Name())+".*.old")
	if err == nil {
		_, _ = fmt.Fprintln(notes, terminal.Line(fmt.Sprintf("the programs or limits have changed: %d of %d earlier verdicts still hold, and %s has them all",
			len(r.done), len(r.earlier), old.Name())))
		err = errors.Join(r.renumber(lines, old), old.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot bring %s up to date: %w; give --out a new file", r.file.Name(), err)
	}
	return nil
}

// renumber copies the verdicts to old, and writes back those that have a line. A rename would lose the lock.
func (r *results) renumber(lines []int, old *os.File) error {
	size, err := io.Copy(old, io.NewSectionReader(r.file, 0, math.MaxInt64))
	if err = cmp.Or(err, old.Sync()); err != nil {
		return err
	} else if _, err := r.file.Seek(0, io.SeekStart); err != nil {
		return err
	} else if err := r.file.Truncate(0); err != nil {
		return err
	}
	verdicts := json.NewDecoder(io.NewSectionReader(old, 0, size))
	for _, line := range lines {
		var verdict graded
		if err := verdicts.Decode(&verdict); err != nil {
			return err
		} else if verdict.Line = line; line == 0 {
			continue
		} else if err := printJSON(r.file, verdict); err != nil {
			return err
		}
	}
	return nil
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
