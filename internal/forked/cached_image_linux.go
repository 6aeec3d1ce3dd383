package forked

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/guest/client"
)

// keptImages is how many the cache holds.
const keptImages = 4

// cachedImage is the memory of a kernel that has imported some modules and run no one's code. Kept
// in the cache, it is to a program that makes one sandbox and ends what a template is to a server.
// An empty file records that no usable image can be made, so that not every run tries.
type cachedImage struct {
	template *template
	key      Key // of the template that does the imports
	path     string
	// read is closed once the cache has been looked at, and made once any image that it lacked is there.
	read, made chan struct{}
	making     sync.Once
	file       *os.File
	written    time.Time
	isNew      bool
}

// newCachedImage starts to check the image, which takes less time than the template's start. It may return nil.
func newCachedImage(t *template, key Key) *cachedImage {
	b, environment := t.backend, key.Environment
	// Variables may be secrets, which must not reach the disk. Tenants share no address layout.
	if client.HostObstacle() != "" || key.Tenant != "" || environment != b.environments[""] || len(environment.Preload)+len(b.config.Environment.Env) > 0 {
		return nil
	}
	modules := slices.DeleteFunc(slices.Clone(b.config.CachedImports), func(module string) bool { return !environment.Has(module) })
	if len(modules) == 0 {
		return nil
	}
	folder, err := cachedir.Path("images")
	if err != nil {
		return nil
	}
	root := t.launch.Root
	identity, _ := json.Marshal([]any{t.launch.Module, environment.Executable, environment.SiteDirs, root.Entries, root.Variables(key.Threads), modules})
	key.Environment = environment.Preloading(modules)
	c := &cachedImage{
		template: t, key: key, path: filepath.Join(folder, fmt.Sprintf("%.16x", sha256.Sum256(identity))),
		read: make(chan struct{}), made: make(chan struct{}),
	}
	b.background.Go(func() {
		defer close(c.read)
		c.open()
	})
	return c
}

// isCurrent bounds how long runs share the image's address layout and hash seed.
func isCurrent(written time.Time) bool {
	age := time.Since(written)
	return age >= 0 && age < templateLife
}

// open leaves written zero unless the cache has a current file that is whole or empty.
func (c *cachedImage) open() {
	file, err := os.OpenFile(c.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	if info, err := file.Stat(); err == nil && isCurrent(info.ModTime()) {
		if info.Size() == 0 {
			c.written = info.ModTime()
		} else if isWhole(file, info.Size()) {
			c.file, c.written = file, info.ModTime()
			return
		}
	}
	_ = file.Close()
}

func checksum(file *os.File, size int64) (uint32, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, err := io.CopyBuffer(sum, io.NewSectionReader(file, 0, size), make([]byte, 256<<10))
	return sum.Sum32(), err
}

func isWhole(file *os.File, size int64) bool {
	var stored [crc32.Size]byte
	if _, err := file.ReadAt(stored[:], size-crc32.Size); err != nil {
		return false
	}
	sum, err := checksum(file, size-crc32.Size)
	return err == nil && sum == binary.LittleEndian.Uint32(stored[:])
}

// get returns the image for a sandbox to start from, or nil. It makes one if the cache has none.
func (c *cachedImage) get(ctx context.Context, request cellar.Request) *os.File {
	// A sandbox's own variables have to be set before the imports.
	if c == nil || request.Tenant != "" || request.Spec.FreshInterpreter || len(request.Spec.Env) > 0 {
		return nil
	}
	c.making.Do(func() {
		b := c.template.backend
		b.background.Go(func() {
			defer close(c.made)
			if <-c.read; c.written.IsZero() {
				if err := c.make(); err != nil && b.life.Err() == nil {
					b.log.Warn("cannot keep the imports in the cache", "error", err)
				}
			}
		})
	})
	select {
	case <-c.made:
		if isCurrent(c.written) {
			return c.file
		}
	case <-ctx.Done():
	}
	return nil
}

func (c *cachedImage) make() error {
	folder, err := os.Open(filepath.Dir(c.path))
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	if unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil // another process is making one, and this run does without
	}
	makeRoom(folder)
	draft, err := os.CreateTemp(folder.Name(), "draft-")
	if err != nil {
		return err
	}
	defer func() { _, _ = draft.Close(), os.Remove(draft.Name()) }()
	failure := c.write(draft)
	if err := c.template.backend.life.Err(); err != nil {
		return err
	}
	if failure != nil {
		if err := draft.Truncate(0); err != nil {
			return errors.Join(failure, err)
		}
	}
	if err := os.Rename(draft.Name(), c.path); err != nil {
		return err
	}
	c.isNew = true
	c.open()
	return failure
}

// makeRoom leaves the newest images that are current. With the lock held, any draft is a dead process's.
func makeRoom(folder *os.File) {
	files, _ := folder.Readdir(0)
	slices.SortFunc(files, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for i, file := range files {
		if isDraft, _ := filepath.Match("draft-*", file.Name()); isDraft || i >= keptImages-1 || !isCurrent(file.ModTime()) {
			_ = os.Remove(filepath.Join(folder.Name(), file.Name()))
		}
	}
}

// write has a sandbox of another template, which has done the imports, save its kernel.
func (c *cachedImage) write(draft *os.File) error {
	b := c.template.backend
	importer, err := newTemplate(b, c.key)
	if err != nil {
		return err
	}
	defer importer.retire()
	importer.tenant.Store(new(string))
	ctx, cancel := context.WithTimeout(b.life, b.ForkTimeout)
	defer cancel()
	s, err := importer.forkWith(ctx, cellar.Request{Spec: cellar.Spec{Limits: cellar.DefaultLimits()}}, draft)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close(ctx) }()
	if err := s.Rehearse(ctx); err != nil {
		return err
	}
	if err := s.WriteImage(ctx); err != nil {
		return err
	}
	size, err := draft.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	sum, err := checksum(draft, size)
	if err != nil {
		return err
	}
	return binary.Write(draft, binary.LittleEndian, sum)
}

// fork makes a sandbox whose kernel starts from the image. If that is outdated, the kernel is a plain one.
func (c *cachedImage) fork(ctx context.Context, request cellar.Request) (*sandbox, error) {
	s, err := c.template.forkWith(ctx, request, c.file)
	if err != nil {
		return nil, err
	}
	if err := s.LoadImage(ctx); ctx.Err() != nil {
		_ = s.Close(ctx)
		return nil, ctx.Err()
	} else if err != nil && s.Err() == nil {
		_ = os.Remove(c.path) // which, unlike emptying it, leaves other runs' pages alone
		if c.isNew {
			c.template.backend.log.Warn("cannot start from the imports in the cache", "error", err)
			_ = os.WriteFile(c.path, nil, 0o600)
		}
	}
	return s, nil
}

// close is for when the template has ended.
func (c *cachedImage) close() {
	if c != nil {
		c.template.backend.background.Go(func() {
			<-c.read
			c.making.Do(func() { close(c.made) })
			<-c.made
			_ = c.file.Close() // nil is harmless
		})
	}
}
