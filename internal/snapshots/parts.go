package snapshots

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const (
	// MaxPartSize is in bytes.
	MaxPartSize = 64 << 20
	// EntryCost is what a part or a folder counts for besides its bytes, so that empty ones are not free.
	EntryCost = 16 << 10
)

// parts is a tenant's folder with each part once, by which a new save finds what it has in common with others.
type parts struct {
	tenant Tenant
	path   string
	quota  int64

	mu       sync.Mutex
	used     int64                  // what other processes do shows at the next sweep, or before a refusal
	reserved int64                  // for what is being written, which a count of the disk would miss
	verified map[string]fs.FileInfo // files that had their checksum when they looked like this
}

func (t Tenant) parts() *parts {
	s := t.store
	s.mu.Lock()
	p := s.tenants[t.path]
	if p != nil {
		s.mu.Unlock()
		return p
	}
	p = &parts{tenant: t, path: filepath.Join(t.path, "parts"), quota: s.quota, verified: map[string]fs.FileInfo{}}
	s.tenants[t.path] = p
	p.mu.Lock()
	defer p.mu.Unlock()
	s.mu.Unlock()
	p.measure()
	return p
}

// Used returns the bytes that count against the tenant's quota.
func (t Tenant) Used() int64 {
	p := t.parts()
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.used, 0)
}

// measure counts anew, and deletes the parts that nothing links to. The caller holds mu.
func (p *parts) measure() {
	t := p.tenant
	p.used = 0
	for _, kind := range []Kind{Sandboxes, Snapshots} {
		for _, id := range t.List(kind) {
			p.used += EntryCost + t.Folder(kind, id).recordCost()
		}
	}
	verified := map[string]fs.FileInfo{}
	for _, name := range names(p.path) {
		path := filepath.Join(p.path, name)
		if links(path) == 1 {
			_ = os.Remove(path)
		} else if info, err := os.Lstat(path); err == nil {
			p.used += info.Size() + EntryCost
			verified[name] = p.verified[name]
		}
	}
	p.verified = verified
}

// reserve sets room aside within the quota, until settle.
func (p *parts) reserve(size int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size > 0 && p.used+p.reserved+size > p.quota {
		if p.measure(); p.used+p.reserved+size > p.quota {
			return ErrQuota
		}
	}
	p.reserved += max(size, 0)
	return nil
}

// settle ends a reservation, and counts its bytes unless writing them failed. A negative size gives bytes back.
func (p *parts) settle(size int64, failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reserved -= max(size, 0); failure == nil {
		p.used += size
	}
}

// add stores content in dir under its checksum, as a link to the same part if the tenant has it.
func (p *parts) add(dir string, content io.Reader, sync bool) (name string, size int64, err error) {
	file, err := os.CreateTemp(filepath.Dir(dir), unfinished)
	if err != nil {
		return "", 0, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	hash := sha256.New()
	if size, err = io.CopyBuffer(io.MultiWriter(file, hash), io.LimitReader(content, MaxPartSize+1), make([]byte, 256<<10)); err != nil {
		return "", 0, err
	} else if size > MaxPartSize {
		return "", 0, fmt.Errorf("a part is over the limit of %d bytes", MaxPartSize)
	}
	name = hex.EncodeToString(hash.Sum(nil))
	own, shared := filepath.Join(dir, name), filepath.Join(p.path, name)
	linkErr := os.Link(shared, own)
	if ignoreExisting(linkErr) == nil && p.check(own) == nil {
		return name, size, nil
	}

	// The part is new, or the stored one is damaged or has all the links that it can have.
	if err := p.reserve(size + EntryCost); err != nil {
		return "", 0, err
	}
	if err = file.Chmod(0o400); err == nil && sync {
		err = file.Sync() // before any other save can rely on it
	}
	if err = errors.Join(err, file.Close(), os.MkdirAll(p.path, 0o700)); err == nil {
		err = os.Rename(file.Name(), own)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reserved -= size + EntryCost; err != nil {
		return "", 0, err
	}
	if errors.Is(linkErr, fs.ErrNotExist) && os.Link(shared, file.Name()) == nil && os.Rename(file.Name(), own) == nil {
		return name, size, nil // another save has stored it meanwhile
	}
	if os.Remove(shared) != nil {
		p.used += size + EntryCost
	}
	p.verified[name], _ = os.Lstat(own)
	return name, size, ignoreExisting(os.Link(own, shared))
}

// release deletes a link to a part, and the part if that was its last use.
func (p *parts) release(path string) {
	_ = os.Remove(path)
	name := filepath.Base(path)
	shared := filepath.Join(p.path, name)
	p.mu.Lock()
	defer p.mu.Unlock()
	if info, err := os.Lstat(shared); err == nil && links(shared) == 1 && os.Remove(shared) == nil {
		p.used -= info.Size() + EntryCost
		delete(p.verified, name)
	}
}

// open returns a part whose checksum holds. A file is read for that once, and again if it has changed.
func (p *parts) open(path string) (*os.File, error) {
	name := filepath.Base(path)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: part %.12s is missing", ErrDamaged, name)
	} else if err != nil {
		return nil, err
	}
	if err := p.verify(file, name); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (p *parts) check(path string) error {
	file, err := p.open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

func (p *parts) verify(file *os.File, name string) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	p.mu.Lock()
	known := p.verified[name]
	p.mu.Unlock()
	if known != nil && os.SameFile(known, info) && known.Size() == info.Size() && known.ModTime().Equal(info.ModTime()) {
		return nil
	}
	hash := sha256.New()
	if _, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, MaxPartSize+1), make([]byte, 256<<10)); err != nil {
		return err
	} else if hex.EncodeToString(hash.Sum(nil)) != name {
		return fmt.Errorf("%w: part %.12s fails its checksum", ErrDamaged, name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.verified[name] = info
	return nil
}

// IsPartName reports whether a name is a SHA-256 in hex.
func IsPartName(name string) bool {
	return len(name) == 2*sha256.Size && strings.Trim(name, "0123456789abcdef") == ""
}
