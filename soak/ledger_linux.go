package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// signingCell signs the ledger before anything else. Its value is the receipt,
// and the name of the last cell that its kernel remembers.
const signingCell = `import os, socket, time
with socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2]))) as proxy:
    proxy.sendall(b"POST http://%[1]s/%[2]s HTTP/1.1\r\nHost: %[1]s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    receipt = proxy.makefile().read().split()[-1]
previous, last = globals().get("last", "none"), "%[2]s"
time.sleep(%[3]f)
print(receipt, previous)`

// A ledger is a loopback service that counts each cell's runs. No kill reaches
// it, and it gives each run a receipt that a result cannot have in any other way.
type ledger struct {
	listener net.Listener
	mu       sync.Mutex
	receipts map[string][]string
	// refused holds the cells of which the server said that they did not run.
	refused []string
}

func openLedger() (*ledger, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &ledger{listener: listener, receipts: map[string][]string{}}
	go func() { _ = http.Serve(listener, l) }()
	return l, nil
}

func (l *ledger) close() { _ = l.listener.Close() }

func (l *ledger) address() string { return l.listener.Addr().String() }

func (l *ledger) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	cell, receipt := strings.TrimPrefix(request.URL.Path, "/"), rand.Text()
	l.mu.Lock()
	l.receipts[cell] = append(l.receipts[cell], receipt)
	l.mu.Unlock()
	_, _ = io.WriteString(w, receipt)
}

func (l *ledger) code(cell string, seconds float64) string {
	return fmt.Sprintf(signingCell, l.address(), cell, seconds)
}

func (l *ledger) noteRefusal(cell string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refused = append(l.refused, cell)
}

// verify checks a result against the ledger, and against the cells that the kernel may remember as its last.
func (l *ledger) verify(cell string, got result, possible []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	receipt, previous, _ := strings.Cut(strings.TrimSpace(got.Stdout), " ")
	switch {
	case got.Status == "crashed" && (got.State == "kept" || got.Hint == ""):
		return fmt.Errorf("a crash does not say what became of the variables: %+v", got)
	case got.Status == "crashed":
		return nil
	case got.Status != "ok":
		return fmt.Errorf("a kill is reported as something else: %+v", got)
	case !slices.Contains(l.receipts[cell], receipt):
		return errors.New("a result lacks its cell's receipt: " + got.Stdout)
	case !slices.Contains(possible, previous):
		return fmt.Errorf("the state is %q, but the kernel's last cell was %s and not one of %v", got.State, previous, possible)
	}
	return nil
}

// audit comes last, so that it sees late runs too.
func (l *ledger) audit(r *report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var twice []string
	for cell, receipts := range l.receipts {
		if len(receipts) > 1 {
			twice = append(twice, fmt.Sprintf("%s ran %d times", cell, len(receipts)))
		}
	}
	r.note("cells that signed the ledger", float64(len(l.receipts)))
	r.none("cells that ran twice", twice)
	r.none("cells that ran, though their call was refused", slices.DeleteFunc(l.refused, func(cell string) bool { return l.receipts[cell] == nil }))
}
