package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"sync/atomic"
	"time"
)

const (
	downloadSize = 256 << 20
	// siteScript serves that much from memory, on the port that it is given and prints.
	siteScript = `import http.server, sys
piece = bytes(1 << 20)
class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(256 << 20))
        self.end_headers()
        for _ in range(256):
            self.wfile.write(piece)
    def log_message(self, *_): pass
site = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Site)
print(site.server_port, flush=True)
site.serve_forever()`
)

// download fetches the site's answer from an address, under a host name.
func (s *server) download(address, host string) error {
	request, err := http.NewRequest(http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Host = host
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	// io.Discard itself would read 8 KiB at a time, which slows plain loopback most.
	size, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, make([]byte, 256<<10))
	if err == nil && size != downloadSize {
		err = fmt.Errorf("a download gave %s and %d bytes", response.Status, size)
	}
	return err
}

func benchPreviews(ctx context.Context, b *bench) error {
	plain := exec.CommandContext(ctx, b.python, "-c", siteScript, "0")
	stdout, err := plain.StdoutPipe()
	if err == nil {
		err = plain.Start()
	}
	if err != nil {
		return err
	}
	defer func() { _, _ = plain.Process.Kill(), plain.Wait() }()
	var port string
	if _, err := fmt.Fscan(stdout, &port); err != nil {
		return err
	}
	return b.withServer(ctx, nil, func(s *server) error {
		path, err := s.open()
		if err != nil {
			return err
		}
		var preview struct{ URL string }
		request := map[string]any{"port": 8000, "command": "python -c '" + siteScript + "' 8000"}
		if err := s.call(http.MethodPost, path+"/previews", request, &preview); err != nil {
			return err
		}
		link, err := url.Parse(preview.URL)
		if err != nil {
			return err
		}
		direct := func() error { return s.download("http://127.0.0.1:"+port, "") }
		through := func() error { return s.download(s.url, link.Host) }
		cell := func() error { return s.run(path+"/run", trivialCell) }
		all := []*contender{
			{label: "256 MiB over plain loopback", round: repeated(2, direct)},
			{label: "256 MiB through a preview", round: repeated(2, through)},
			{label: "a warm cell", round: repeated(200, cell)},
			{label: "a warm cell, beside downloads over plain loopback", round: beside(direct, repeated(200, cell))},
			{label: "a warm cell, beside downloads from its sandbox", round: beside(through, repeated(200, cell))},
		}
		if err := takeTurns(all); err != nil {
			return err
		}
		b.atLeast("a preview's rate ÷ plain loopback's", all[0].taken.median()/all[1].taken.median(), 0.25)
		b.atMost("a cell's p99 beside a download ÷ the download", all[4].taken.quantile(0.99)/all[1].taken.median(), 0.1)
		return nil
	})
}

func repeated(count int, action func() error) func() (samples, error) {
	return func() (samples, error) { return measure(count, func() (func(), error) { return nil, action() }) }
}

// beside runs a round while load is done over and over.
func beside(load func() error, round func() (samples, error)) func() (samples, error) {
	return func() (samples, error) {
		var done atomic.Bool
		failure := make(chan error)
		go func() {
			var err error
			for err == nil && !done.Load() {
				err = load()
			}
			failure <- err
		}()
		time.Sleep(20 * time.Millisecond) // until the first is under way
		taken, err := round()
		done.Store(true)
		return taken, errors.Join(err, <-failure)
	}
}
