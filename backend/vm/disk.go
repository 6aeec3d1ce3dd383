package vm

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	// diskFormat changes whenever writeDisk would make another disk of the same image.
	diskFormat  = 1
	diskName    = "disk.ext4"
	maxDiskSize = 64 << 30
)

// mountPoints are the folders that init.py mounts over.
var mountPoints = []string{"/dev", "/proc", "/sys", "/tmp", "/.cellar", boot.WorkspacePath, boot.HomePath, boot.OwnPath, prefix.Path}

// ownFiles are those that a container engine would supply.
var ownFiles = map[string]string{"/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n", "/etc/hostname": "sandbox\n", "/etc/resolv.conf": ""}

// writeDisk writes an image's files as an ext4 disk, with those of the archive packages if there is one. The only
// files that it unpacks on this machine are a kernel's, which go to the same folder.
func writeDisk(ctx context.Context, folder string, image v1.Image, packages io.Reader) error {
	disk, err := os.Create(filepath.Join(folder, diskName))
	if err != nil {
		return err
	}
	files := mutate.Extract(image)
	reader, writer := io.Pipe()
	defer context.AfterFunc(ctx, func() { _ = reader.CloseWithError(ctx.Err()) })()
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_ = writer.CloseWithError(newRootArchive(writer, folder).fill(files, packages))
	}()
	err = tar2ext4.Convert(reader, disk, tar2ext4.MaximumDiskSize(maxDiskSize))
	_, _ = reader.Close(), files.Close()
	<-copied
	if err = errors.Join(err, disk.Close()); err != nil {
		return fmt.Errorf("cannot build a disk from the image: %.500s; check the image, and the room in the cache", terminal.Line(err.Error()))
	}
	return nil
}

// rootArchive is a machine's root, in the order that the disk's writer needs.
type rootArchive struct {
	*tar.Writer
	folder string
	// seen has the entries written, and parents the folders above them, which hide a lower layer's file or link.
	seen, parents map[string]bool
	// links wait for the end, as their targets may come from a lower layer, which is read later.
	links []*tar.Header
}

func newRootArchive(out io.Writer, folder string) *rootArchive {
	return &rootArchive{Writer: tar.NewWriter(out), folder: folder, seen: map[string]bool{}, parents: map[string]bool{"/": true}}
}

func (r *rootArchive) fill(image, packages io.Reader) error {
	for _, name := range slices.Sorted(maps.Keys(ownFiles)) {
		content := ownFiles[name]
		if err := r.add(&tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(content))}, strings.NewReader(content)); err != nil {
			return err
		}
	}
	for _, name := range mountPoints {
		if err := r.add(&tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}, nil); err != nil {
			return err
		}
	}
	err := r.copy(image, "/")
	if err == nil && packages != nil {
		err = r.copy(packages, prefix.Path+"/")
	}
	if err == nil && !r.seen[boot.DataPath] {
		err = r.add(&tar.Header{Name: boot.DataPath, Typeflag: tar.TypeSymlink, Linkname: boot.WorkspacePath, Mode: 0o777}, nil)
	}
	for _, link := range r.links {
		if link.Linkname = path.Clean("/" + link.Linkname); r.seen[link.Linkname] { // otherwise a higher layer removed it
			err = cmp.Or(err, r.WriteHeader(link))
		}
	}
	return cmp.Or(err, r.Close())
}

// copy takes the entries whose paths start with below.
func (r *rootArchive) copy(source io.Reader, below string) error {
	for archive := tar.NewReader(source); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, source) // a damaged layer shows only here
			return err
		} else if err != nil {
			return err
		}
		if header.Name = path.Clean("/" + header.Name); header.Name != "/" && strings.HasPrefix(header.Name, below) {
			if err := r.add(header, archive); err != nil {
				return err
			}
		}
	}
}

func (r *rootArchive) add(header *tar.Header, content io.Reader) error {
	kind := header.Typeflag
	if r.seen[header.Name] || r.parents[header.Name] && kind != tar.TypeDir || !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, kind) {
		return nil
	}
	r.seen[header.Name] = true
	for parent := path.Dir(header.Name); !r.parents[parent]; parent = path.Dir(parent) {
		r.parents[parent] = true
	}
	header.Format, header.PAXRecords, header.Xattrs = tar.FormatPAX, nil, nil //nolint:staticcheck // the writer still reads Xattrs
	if kind == tar.TypeLink {
		r.links = append(r.links, header)
		return nil
	}
	if err := r.WriteHeader(header); err != nil || kind != tar.TypeReg {
		return err
	}
	if !isKernelPart(header.Name) {
		_, err := io.Copy(r, content)
		return err
	}
	copied := filepath.Join(r.folder, filepath.FromSlash(header.Name))
	if err := os.MkdirAll(filepath.Dir(copied), 0o700); err != nil {
		return err
	}
	file, err := os.Create(copied)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.MultiWriter(r, file), content)
	return errors.Join(err, file.Close())
}
