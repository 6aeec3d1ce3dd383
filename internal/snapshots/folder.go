package snapshots

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// MaxParts bounds the parts of one save.
const MaxParts = 100_000

// Record says what a folder holds.
type Record struct {
	// Expires is when a sweep may delete the folder.
	Expires time.Time `json:"expires"`
	// Parts gives the size of each part, by name.
	Parts map[string]int64 `json:"parts,omitempty"`
	// About is the caller's own.
	About json.RawMessage `json:"about"`
}

// Size is that of all the parts, some of which other folders may hold too.
func (r Record) Size() (size int64) {
	for _, part := range r.Parts {
		size += part
	}
	return size
}

// Encode returns the record as it is stored: a checksum and JSON.
func (r Record) Encode() ([]byte, error) {
	text, err := json.Marshal(r)
	return fmt.Appendf(nil, "%x\n%s", sha256.Sum256(text), text), err
}

// DecodeRecord undoes Encode.
func DecodeRecord(content []byte) (record Record, _ error) {
	sum, text, _ := bytes.Cut(content, []byte("\n"))
	if string(sum) != fmt.Sprintf("%x", sha256.Sum256(text)) || json.Unmarshal(text, &record) != nil {
		return Record{}, fmt.Errorf("%w: its record fails its checksum", ErrDamaged)
	}
	return record, nil
}

// Folder holds one saved state. Only one goroutine at a time may change it.
type Folder struct {
	tenant Tenant
	path   string
	held   *os.File
}

func (f *Folder) file(names ...string) string {
	return filepath.Join(append([]string{f.path}, names...)...)
}

// Create makes the folder, and holds it.
func (f *Folder) Create() error {
	if err := f.tenant.parts().reserve(EntryCost); err != nil {
		return err
	}
	err := os.MkdirAll(f.file("parts"), 0o700)
	if f.tenant.parts().settle(EntryCost, err); err != nil {
		return err
	}
	return f.Hold()
}

// Hold keeps other processes and sweeps away until Release. It returns ErrHeld if one is there.
func (f *Folder) Hold() (err error) {
	if f.held == nil {
		f.held, err = hold(f.path)
	}
	return err
}

// Held reports whether this value holds the folder.
func (f *Folder) Held() bool { return f.held != nil }

// Exists reports whether the folder may have a record.
func (f *Folder) Exists() bool {
	_, err := os.Lstat(f.file("record"))
	return !errors.Is(err, fs.ErrNotExist)
}

// Tenant returns the share that the folder is in.
func (f *Folder) Tenant() Tenant { return f.tenant }

// Release undoes Hold.
func (f *Folder) Release() {
	if f.held != nil {
		_ = f.held.Close()
		f.held = nil
	}
}

// Read returns the folder's record.
func (f *Folder) Read() (Record, error) {
	content, err := os.ReadFile(f.file("record"))
	if err != nil {
		return Record{}, err
	}
	return DecodeRecord(content)
}

// Write makes the record the folder's, at one stroke, and then deletes the parts that it does not name.
func (f *Folder) Write(record Record) error {
	content, err := record.Encode()
	if err != nil {
		return err
	}
	growth := recordCost(int64(len(content))) - f.recordCost()
	if err := f.tenant.parts().reserve(growth); err != nil {
		return err
	}
	// With no parts there is nothing to lose, and making a sandbox does not wait for the disk.
	sync := f.tenant.store.durable() && len(record.Parts) > 0
	if sync {
		err = syncFolder(f.file("parts"))
	}
	if err == nil {
		err = replace(f.file("record"), content, sync)
	}
	if f.tenant.parts().settle(growth, err); err == nil && sync {
		err = errors.Join(syncFolder(f.path), syncFolder(filepath.Dir(f.path)))
	}
	if err == nil {
		f.dropAllBut(record.Parts)
	}
	return err
}

// recordCost is what a record of this size counts for beyond its folder's EntryCost.
func recordCost(size int64) int64 { return max(0, size-EntryCost) }

func (f *Folder) recordCost() int64 {
	info, err := os.Lstat(f.file("record"))
	if err != nil {
		return 0
	}
	return recordCost(info.Size())
}

// Abandon deletes the parts of a save that failed. The record and its parts are as they were.
func (f *Folder) Abandon() {
	if record, err := f.Read(); err == nil || errors.Is(err, fs.ErrNotExist) {
		f.dropAllBut(record.Parts)
	}
}

func (f *Folder) dropAllBut(kept map[string]int64) {
	for _, name := range names(f.file("parts")) {
		if _, ok := kept[name]; !ok {
			f.tenant.parts().release(f.file("parts", name))
		}
	}
}

// Remove deletes the folder, and the parts that no other has.
func (f *Folder) Remove() error {
	if _, err := os.Lstat(f.path); errors.Is(err, fs.ErrNotExist) {
		f.Release()
		return nil
	}
	cost := EntryCost + f.recordCost()
	if err := os.Remove(f.file("record")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.dropAllBut(nil)
	f.Release()
	f.tenant.parts().settle(-cost, nil)
	return os.RemoveAll(f.path)
}

// Link gives the folder the parts of another's record, checked, for a Write to name.
func (f *Folder) Link(from *Folder, record Record) error {
	for name := range record.Parts {
		if err := f.link(from, name); err != nil {
			f.Abandon()
			if _, gone := from.Read(); errors.Is(gone, fs.ErrNotExist) { // it was deleted meanwhile
				return gone
			}
			return err
		}
	}
	return nil
}

func (f *Folder) link(from *Folder, name string) error {
	part, err := from.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = part.Close() }()
	if own := f.file("parts", name); os.Link(part.Name(), own) == nil || f.tenant.parts().check(own) == nil {
		return nil
	}
	// A file has only so many links: 65,000 on ext4.
	_, _, err = f.tenant.parts().add(f.file("parts"), part, f.tenant.store.durable())
	return err
}

// Open returns one of the folder's parts, whose checksum holds.
func (f *Folder) Open(name string) (*os.File, error) {
	if !IsPartName(name) {
		return nil, fmt.Errorf("%w: %.70q names no part", ErrDamaged, name)
	}
	return f.tenant.parts().open(f.file("parts", name))
}

// Writer gathers the parts of a save, for a Write to name. Its methods are called one at a time.
type Writer struct {
	folder *Folder
	// Parts is for the record.
	Parts map[string]int64
}

var errTooManyParts = fmt.Errorf("the save has over %d parts", MaxParts)

// NewWriter begins a save, which Write or Abandon ends.
func (f *Folder) NewWriter() *Writer { return &Writer{f, map[string]int64{}} }

// Add stores a part.
func (w *Writer) Add(content io.Reader) (string, error) {
	if len(w.Parts) >= MaxParts {
		return "", errTooManyParts
	}
	f := w.folder
	name, size, err := f.tenant.parts().add(f.file("parts"), content, f.tenant.store.durable())
	if err == nil {
		w.Parts[name] = size
	}
	return name, err
}

// Keep takes a part that the folder has. So a sandbox cannot get another's by knowing its checksum.
func (w *Writer) Keep(name string) error {
	if len(w.Parts) >= MaxParts {
		return errTooManyParts
	}
	part, err := w.folder.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = part.Close() }()
	info, err := part.Stat()
	if err == nil {
		w.Parts[name] = info.Size()
	}
	return err
}

// Share takes any part that the tenant has, and reports whether it could. The caller must know that the sandbox may see it.
func (w *Writer) Share(name string) bool {
	if f := w.folder; IsPartName(name) {
		_ = os.Link(filepath.Join(f.tenant.parts().path, name), f.file("parts", name))
	}
	return w.Keep(name) == nil
}

// SetBehind notes whether the sandbox has been used since its record was written, for a process that takes over.
func (f *Folder) SetBehind(behind bool) {
	if behind {
		_ = os.WriteFile(f.file("behind"), nil, 0o600)
	} else {
		_ = os.Remove(f.file("behind"))
	}
}

// Behind returns what SetBehind was last given.
func (f *Folder) Behind() bool {
	_, err := os.Lstat(f.file("behind"))
	return err == nil
}

// SetPreviews stores a sandbox's previews. They are apart from its record, so that a revocation waits for no save.
func (f *Folder) SetPreviews(text []byte) error {
	if err := replace(f.file("previews"), text, true); err != nil {
		return err
	}
	return syncFolder(f.path)
}

// Previews returns what SetPreviews was last given, or nil.
func (f *Folder) Previews() ([]byte, error) {
	text, err := os.ReadFile(f.file("previews"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}
