//go:build !slim

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	maxQuestion = 1 << 20
	// pasteGap is the longest pause between two lines of one paste.
	pasteGap = 20 * time.Millisecond
)

// lineReader serves both the chat and --confirm, so that a read that is given up loses no line.
type lineReader struct {
	isTerminal bool
	start      func()
	lines      chan string
	err        error // set before lines is closed
}

func newLineReader(input io.Reader) *lineReader {
	r := &lineReader{isTerminal: isTerminalFile(input), lines: make(chan string), err: io.EOF}
	r.start = sync.OnceFunc(func() {
		go func() {
			defer close(r.lines)
			scanner := bufio.NewScanner(input)
			scanner.Buffer(nil, maxQuestion)
			for scanner.Scan() {
				r.lines <- scanner.Text()
			}
			if err := scanner.Err(); err != nil {
				r.err = fmt.Errorf("cannot read a question of up to 1 MiB from standard input: %w; attach data with --file", err)
			}
		}()
	})
	return r
}

func (r *lineReader) next(ctx context.Context) (string, error) {
	r.start()
	var lines []string
	var pause <-chan time.Time
	for more := true; more; {
		select {
		case line, ok := <-r.lines:
			if !ok && len(lines) == 0 {
				return "", r.err
			}
			lines, more, pause = append(lines, line), ok && r.isTerminal, time.After(pasteGap)
		case <-pause:
			more = false
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	return strings.TrimSpace(strings.TrimPrefix(strings.Join(lines, "\n"), "\ufeff")), nil
}

// discardTyped drops the lines that were typed at a terminal before now.
func (r *lineReader) discardTyped() {
	r.start()
	for more := r.isTerminal; more; {
		time.Sleep(pasteGap)
		select {
		case _, more = <-r.lines:
		default:
			more = false
		}
	}
}

func isTerminalFile(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
