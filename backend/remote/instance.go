package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// minCheckInterval is the least time between checks on a sandbox that is due to expire, even if the two clocks differ.
const minCheckInterval = time.Second

// instance is one sandbox on the server.
type instance struct {
	cellar.UnsupportedInstance
	client *client
	id     string
	path   string
	spec   cellar.Spec
	tenant string
	paused atomic.Bool // as far as this process has seen

	mu    sync.Mutex
	ttl   time.Duration // as the manager knows it
	gone  error
	watch *time.Timer
}

func newInstance(client *client, sandbox api.Sandbox, spec cellar.Spec) *instance {
	i := &instance{client: client, id: sandbox.ID, path: sandboxPath(sandbox.ID), spec: spec, ttl: spec.Limits.TTL, tenant: sandbox.Metadata[tenantLabel]}
	i.paused.Store(sandbox.State == api.Paused)
	i.mu.Lock()
	defer i.mu.Unlock()
	// The server's TTL may be shorter than the manager's, which must not hand out a sandbox that has expired.
	i.watch = time.AfterFunc(untilExpiry(sandbox), i.checkAlive)
	return i
}

func untilExpiry(sandbox api.Sandbox) time.Duration {
	return max(minCheckInterval, min(time.Until(sandbox.Expires), api.Duration(sandbox.Limits.TTLSeconds)))
}

// checkAlive asks whether the sandbox is still there, which does not count as use.
func (i *instance) checkAlive() {
	ctx, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	var sandbox api.Sandbox
	next := lookupTimeout
	if i.call(ctx, http.MethodGet, "", nil, &sandbox) == nil {
		next = untilExpiry(sandbox)
		i.paused.Store(sandbox.State == api.Paused)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.gone == nil {
		i.watch.Reset(next)
	}
}

func (i *instance) ID() string { return i.id }

func (i *instance) Err() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.gone
}

func (i *instance) end(cause error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.gone == nil {
		i.gone = cause
		i.watch.Stop()
	}
}

// note remembers an error that says the sandbox is gone.
func (i *instance) note(err error) error {
	if !isGone(err) {
		return err
	}
	if errors.Is(err, cellar.ErrNotFound) {
		err = api.Lost.Errorf("the server no longer has the sandbox: it was closed there, or the server was restarted")
	}
	i.end(err)
	return i.Err()
}

func (i *instance) call(ctx context.Context, method, path string, body, answer any) error {
	if err := i.Err(); err != nil {
		return err
	}
	if !slices.Contains(leavesPaused, path) {
		i.paused.Store(false)
	}
	return i.note(i.client.call(ctx, method, i.path+path, body, answer))
}

func (i *instance) Control(ctx context.Context, kernel string, action cellar.KernelAction) error {
	path := "/kernels/" + escape(kernel)
	if action == cellar.KernelClose {
		return i.call(ctx, http.MethodDelete, path, nil, nil)
	}
	return i.call(ctx, http.MethodPost, path+"/"+string(action), nil, nil)
}

func (i *instance) SetSecrets(ctx context.Context, secrets []cellar.Secret) error {
	return i.call(ctx, http.MethodPut, "/secrets", api.SecretsRequest{Secrets: api.SecretsOf(secrets)}, nil)
}

func (i *instance) Inspect(ctx context.Context) (cellar.Runtime, error) {
	var runtime api.Runtime
	err := i.call(ctx, http.MethodGet, "/runtime", nil, &runtime)
	return cellar.Runtime{Python: runtime.Python, Packages: runtime.Packages, Kernels: runtime.Kernels}, err
}

func (i *instance) Usage(ctx context.Context) (cellar.Usage, error) {
	if i.paused.Load() { // another client may have resumed it
		i.checkAlive()
	}
	var usage api.Usage
	err := i.call(ctx, http.MethodGet, "/usage", nil, &usage)
	return cellar.Usage{Memory: usage.MemoryBytes, Disk: usage.DiskBytes, CPUTime: api.Duration(usage.CPUSeconds)}, err
}

func (i *instance) WriteFile(ctx context.Context, path string, content io.Reader) error {
	err := i.call(ctx, http.MethodPut, "/files/"+escape(path), content, nil)
	if errors.Is(err, cellar.ErrTooLarge) {
		return api.DiskFull.Errorf("%v", err)
	}
	return err
}

// reader reads an instance's files through a client that may be peeking.
type reader struct {
	of     *instance
	client *client
}

func (i *instance) Peek() cellar.FileReader {
	peeking := *i.client
	peeking.peek = true
	return reader{i, &peeking}
}

func (i *instance) ReadFile(ctx context.Context, path string) (io.ReadCloser, error) {
	i.paused.Store(false)
	return reader{i, i.client}.ReadFile(ctx, path)
}

func (i *instance) ListFiles(ctx context.Context, path string, depth int) ([]cellar.FileInfo, error) {
	return reader{i, i.client}.ListFiles(ctx, path, depth)
}

func (i *instance) StatFile(ctx context.Context, path string) (cellar.FileInfo, error) {
	return reader{i, i.client}.StatFile(ctx, path)
}

func (r reader) ReadFile(ctx context.Context, path string) (io.ReadCloser, error) {
	response, err := r.client.send(ctx, http.MethodGet, r.of.path+"/files/"+escape(path), nil, "")
	if err != nil {
		return nil, r.of.note(err)
	}
	return response.Body, nil
}

func (r reader) ListFiles(ctx context.Context, path string, depth int) ([]cellar.FileInfo, error) {
	var list api.FileList
	err := r.client.call(ctx, http.MethodGet, fmt.Sprintf("%s/files?path=%s&depth=%d", r.of.path, url.QueryEscape(path), depth), nil, &list)
	return list.Files, r.of.note(err)
}

func (r reader) StatFile(ctx context.Context, path string) (info cellar.FileInfo, err error) {
	err = r.client.call(ctx, http.MethodGet, r.of.path+"/stat?path="+url.QueryEscape(path), nil, &info)
	return info, r.of.note(err)
}

func (i *instance) MakeDir(ctx context.Context, path string) error {
	return i.call(ctx, http.MethodPost, "/mkdir", api.MakeDirRequest{Path: path}, nil)
}

func (i *instance) MoveFile(ctx context.Context, from, to string) error {
	return i.call(ctx, http.MethodPost, "/move", api.MoveRequest{From: from, To: to}, nil)
}

func (i *instance) RemoveFile(ctx context.Context, path string) error {
	return i.call(ctx, http.MethodDelete, "/files/"+escape(path), nil, nil)
}

func (i *instance) Renew(ctx context.Context, ttl time.Duration) error {
	var request api.RenewRequest
	i.mu.Lock()
	if ttl != i.ttl { // otherwise another process may have changed it since
		request.TTLSeconds = ttl.Seconds()
	}
	i.mu.Unlock()
	var sandbox api.Sandbox
	if err := i.call(ctx, http.MethodPost, "/renew", request, &sandbox); err != nil {
		return err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.ttl = ttl
	if i.gone == nil {
		i.watch.Reset(untilExpiry(sandbox))
	}
	return nil
}

func (i *instance) Reset(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	return i.call(ctx, http.MethodPost, "/reset", nil, nil)
}

func (i *instance) Detach() { i.end(cellar.ErrClosed) }

func (i *instance) Close(ctx context.Context) error {
	defer i.end(cellar.ErrClosed)
	if i.Err() != nil {
		return nil
	}
	if err := i.client.call(ctx, http.MethodDelete, i.path, nil, nil); !isGone(err) && !errors.Is(err, cellar.ErrClosed) {
		return err
	}
	return nil
}
