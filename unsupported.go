package cellar

import (
	"context"
	"io"
	"net"
	"time"
)

// UnsupportedInstance has every method of [Instance] but Execute and Close, and
// refuses what it is asked. Every instance embeds it, and so keeps compiling
// when the contract grows.
type UnsupportedInstance struct{}

func (UnsupportedInstance) mustEmbedUnsupportedInstance() {} //nolint:unused // it is how other packages' types become an Instance

func unsupported(what string) error {
	return errorf(ErrUnsupported, "this back end cannot %s", what)
}

// ID returns "", which stands for the requested id.
func (UnsupportedInstance) ID() string { return "" }

// Err returns nil.
func (UnsupportedInstance) Err() error { return nil }

// Control returns ErrUnsupported.
func (UnsupportedInstance) Control(_ context.Context, _ string, action KernelAction) error {
	return unsupported(string(action) + " a kernel")
}

// Signal returns ErrUnsupported.
func (UnsupportedInstance) Signal(context.Context, int, Signal) error {
	return unsupported("send signals")
}

// Resize returns ErrUnsupported.
func (UnsupportedInstance) Resize(context.Context, int, TerminalSize) error {
	return unsupported("resize terminals")
}

// Dial returns ErrUnsupported.
func (UnsupportedInstance) Dial(context.Context, int) (net.Conn, error) {
	return nil, unsupported("connect to ports")
}

// Inspect returns an empty description.
func (UnsupportedInstance) Inspect(context.Context) (Runtime, error) { return Runtime{}, nil }

// Usage returns no figures.
func (UnsupportedInstance) Usage(context.Context) (Usage, error) { return Usage{}, nil }

// WriteFile returns ErrUnsupported.
func (UnsupportedInstance) WriteFile(context.Context, string, io.Reader) error {
	return unsupported("write files")
}

// ReadFile returns ErrUnsupported.
func (UnsupportedInstance) ReadFile(context.Context, string) (io.ReadCloser, error) {
	return nil, unsupported("read files")
}

// ListFiles returns ErrUnsupported.
func (UnsupportedInstance) ListFiles(context.Context, string, int) ([]FileInfo, error) {
	return nil, unsupported("list files")
}

// StatFile returns ErrUnsupported.
func (UnsupportedInstance) StatFile(context.Context, string) (FileInfo, error) {
	return FileInfo{}, unsupported("describe files")
}

// MakeDir returns ErrUnsupported.
func (UnsupportedInstance) MakeDir(context.Context, string) error { return unsupported("make folders") }

// MoveFile returns ErrUnsupported.
func (UnsupportedInstance) MoveFile(context.Context, string, string) error {
	return unsupported("move files")
}

// RemoveFile returns ErrUnsupported.
func (UnsupportedInstance) RemoveFile(context.Context, string) error {
	return unsupported("remove files")
}

// Watch returns ErrUnsupported.
func (UnsupportedInstance) Watch(context.Context, string, bool) (string, error) {
	return "", unsupported("watch folders")
}

// Changes returns ErrUnsupported.
func (UnsupportedInstance) Changes(context.Context, string, time.Duration) ([]Change, error) {
	return nil, unsupported("watch folders")
}

// Unwatch returns ErrUnsupported.
func (UnsupportedInstance) Unwatch(context.Context, string) error {
	return unsupported("watch folders")
}

// Save returns ErrUnsupported.
func (UnsupportedInstance) Save(context.Context, PartWriter) (Saved, error) {
	return Saved{}, unsupported("save a sandbox")
}

// Restore returns ErrUnsupported.
func (UnsupportedInstance) Restore(context.Context, Saved, PartReader) ([]string, error) {
	return nil, unsupported("restore a sandbox")
}

// Freeze returns ErrUnsupported, so that a pause ends the commands and names them.
func (UnsupportedInstance) Freeze(context.Context) error { return unsupported("freeze commands") }

// Thaw returns ErrUnsupported.
func (UnsupportedInstance) Thaw(context.Context, Saved, PartReader) ([]string, error) {
	return nil, unsupported("thaw commands")
}

// SetNetwork returns ErrUnsupported.
func (UnsupportedInstance) SetNetwork(_ context.Context, _, _ Network) error {
	return unsupported("change a live sandbox's network")
}

// SetSecrets returns ErrUnsupported.
func (UnsupportedInstance) SetSecrets(context.Context, []Secret) error {
	return unsupported("change a live sandbox's secrets")
}

// Renew does nothing, and leaves the TTL to the manager.
func (UnsupportedInstance) Renew(context.Context, time.Duration) error { return nil }

// Reset returns ErrUnsupported.
func (UnsupportedInstance) Reset(context.Context) error { return unsupported("reset in place") }

// Detach does nothing.
func (UnsupportedInstance) Detach() {}
