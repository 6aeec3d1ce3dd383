package egress

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	// presetHost exists only in this proxy: no name under .invalid ever resolves.
	presetHost = "packages.cellar.invalid"

	maxProjectName   = 200
	maxPagesAtOnce   = 4
	metadataSuffix   = ".metadata" // PEP 658
	installerTimeout = "120"       // seconds, for the host's own look-up, connection and redirects
)

// preset serves two kinds of path, where N counts the indexes from 0:
//
//	/N/simple/PROJECT/      the project's page, with its links rewritten to
//	/N/files/TOKEN/FILENAME a file that such a page named
//
// Of what the guest sends, only the project's name and a byte range go upstream.
type preset struct {
	indexes []*upstream
	links   sealer
	pages   turns
}

// turns bounds the memory that reading pages takes.
type turns chan struct{}

func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turns) give() { <-t }

func newPreset(config Index, d dialer) (*preset, error) {
	indexes, err := newUpstreams(config, d)
	if err != nil {
		return nil, err
	}
	links, err := newSealer()
	return &preset{indexes, links, make(turns, maxPagesAtOnce)}, err
}

func (p *preset) addEnv(env map[string]string) {
	var urls []string
	for i := range p.indexes {
		urls = append(urls, fmt.Sprintf("http://%s/%d/simple/", presetHost, i))
	}
	env["PIP_INDEX_URL"], env["UV_DEFAULT_INDEX"] = urls[0], urls[0]
	if extra := strings.Join(urls[1:], " "); extra != "" {
		env["PIP_EXTRA_INDEX_URL"], env["UV_EXTRA_INDEX_URL"] = extra, extra
	}
	env["PIP_TRUSTED_HOST"] = presetHost
	env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
	env["PIP_DEFAULT_TIMEOUT"], env["UV_HTTP_TIMEOUT"] = installerTimeout, installerTimeout
}

// serve returns an error only if it has written nothing.
func (p *preset) serve(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return refusal{presetHost, "the package index is read-only"}
	}
	// Links differ each time, so a cache would only fill the sandbox's memory.
	w.Header().Set("Cache-Control", "no-store")
	if parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/"); len(parts) >= 3 {
		n, err := strconv.Atoi(parts[0])
		switch {
		case err != nil || n < 0 || n >= len(p.indexes):
		case parts[1] == "simple" && len(parts) == 3 && isProjectName(parts[2]):
			return p.servePage(w, r, n, parts[2])
		case parts[1] == "files" && len(parts) == 4:
			if file, ok := p.links.open(n, parts[2], parts[3]); ok {
				return p.indexes[n].serveFile(w, r, file)
			}
		}
	}
	return refusal{presetHost, "it serves only a project's page and the files that the page links to; install packages by name"}
}

func isProjectName(name string) bool {
	return name != "" && len(name) <= maxProjectName && name[0] != '.' && !strings.Contains(name, "..") &&
		!strings.ContainsFunc(name, func(r rune) bool { return !isNameCharacter(r) })
}

func (p *preset) servePage(w http.ResponseWriter, r *http.Request, n int, project string) error {
	index := p.indexes[n]
	accept := htmlType + ", text/html;q=0.1"
	if strings.Contains(r.Header.Get("Accept"), jsonType) {
		accept = jsonType + ", " + htmlType + ";q=0.2, text/html;q=0.1"
	}
	response, err := index.fetch(r.Context(), http.MethodGet, index.base.JoinPath(project+"/"), http.Header{"Accept": {accept}})
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return index.relayFailure(w, response)
	}
	if err := p.pages.take(r.Context()); err != nil {
		return err
	}
	defer p.pages.give()
	page, contentType, err := rewritePage(response, func(file *url.URL) string { return p.links.seal(n, file) })
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	_, _ = w.Write(page)
	return nil
}

func (u *upstream) serveFile(w http.ResponseWriter, r *http.Request, file *url.URL) error {
	response, err := u.fetchFile(r, file)
	if err != nil {
		return err
	}
	return u.relayFile(w, r, response)
}

func (u *upstream) fetchFile(r *http.Request, file *url.URL) (*http.Response, error) {
	header := http.Header{"Accept-Encoding": {"identity"}}
	if span, ok := strings.CutPrefix(r.Header.Get("Range"), "bytes="); ok && len(span) < 40 && strings.Trim(span, "0123456789") == "-" {
		header.Set("Range", "bytes="+span)
	}
	return u.fetch(r.Context(), r.Method, file, header)
}

func (u *upstream) relayFile(w http.ResponseWriter, r *http.Request, response *http.Response) error {
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		if r.Method == http.MethodHead { // URLs signed for GET refuse it, and uv then does without
			w.WriteHeader(http.StatusMethodNotAllowed)
			return nil
		}
		return u.relayFailure(w, response)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	for _, name := range []string{"Content-Length", "Content-Range", "Content-Encoding", "Accept-Ranges"} {
		if value := response.Header.Get(name); value != "" {
			w.Header().Set(name, value)
		}
	}
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(w, response.Body); err != nil {
		panic(http.ErrAbortHandler) // drops the connection, so that part of a file is not taken for all of it
	}
	return nil
}

// relayFailure passes on the status alone: an error page may repeat the request, credentials and all.
func (u *upstream) relayFailure(w http.ResponseWriter, response *http.Response) error {
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized: // pip would prompt for a password
		return u.unauthorized
	case status >= 400 && status < 600:
		http.Error(w, http.StatusText(status), status)
		return nil
	default:
		return upstreamError(fmt.Sprintf("the index answered with status %d", status))
	}
}
