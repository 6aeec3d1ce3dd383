package boot

import (
	"strings"
	"sync"

	"github.com/cellar/cellar/internal/guest/wire"
)

const logSize = 4096

// Log keeps the end of what a guest process writes to its own stderr, to explain a failed start.
type Log struct {
	mu   sync.Mutex
	tail []byte
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-logSize):]
	return len(p), nil
}

// LastLine returns the last line written, fit for an error message.
func (l *Log) LastLine() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.TrimSpace(strings.ToValidUTF8(string(l.tail), "?"))
	if text == "" {
		return "it ended without a word"
	}
	return wire.Printable(text[strings.LastIndexByte(text, '\n')+1:])
}
