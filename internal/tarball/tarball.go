// Package tarball packs a folder of the host as a tar archive, and unpacks an untrusted one.
package tarball

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Pack writes a folder's files, folders and links. It follows no link, and passes over pipes, sockets and devices.
func Pack(root *os.Root, w io.Writer) error {
	archive := tar.NewWriter(w)
	err := fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
		switch info.Mode().Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			target, err := root.Readlink(name)
			if err != nil {
				return err
			}
			header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
		case 0:
			file, err := root.Open(name)
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			header.Size = info.Size()
			return AddFile(archive, header, file)
		default:
			return nil
		}
		return archive.WriteHeader(header)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// AddFile adds a file, which must still have the header's size.
func AddFile(archive *tar.Writer, header *tar.Header, content io.Reader) error {
	header.Typeflag = tar.TypeReg
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	size, err := io.Copy(archive, content)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && size < header.Size {
		return fmt.Errorf("%.80q changed while it was read: stop what writes it, and try again", header.Name)
	}
	return err
}

// Unpack writes an archive below root, replacing files and links. Each folder must come before its
// contents. Links that could lead out of root are not made, and their names are returned.
// If root is new, it gets its mode too. The caller bounds the size.
func Unpack(r io.Reader, root *os.Root, isNew bool) (leftOut []string, err error) {
	archive, folders := tar.NewReader(r), map[string]bool{".": true}
	var links []*tar.Header
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		header.Name = strings.TrimSuffix(header.Name, "/")
		name, err := filepath.Localize(header.Name)
		if err != nil || !folders[path.Dir(header.Name)] {
			return nil, fmt.Errorf("the folder holds %.80q, which is not a safe name here: rename it", header.Name)
		}
		// Never setuid, and never a file that any user of this machine could change.
		mode := fs.FileMode(header.Mode) & 0o775
		switch header.Typeflag {
		case tar.TypeDir:
			if folders[header.Name], err = true, makeFolder(root, name, mode|0o700); name == "." && isNew {
				err = root.Chmod(name, mode|0o700)
			}
		case tar.TypeReg:
			err = replace(root, name, func(temporary string) error { return writeFile(root, temporary, mode, archive) })
		case tar.TypeSymlink:
			if staysInside(header.Name, header.Linkname) {
				links = append(links, header)
				continue
			}
			fallthrough
		default:
			leftOut = append(leftOut, header.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, link := range links { // last, so that nothing is written through one
		if err := replace(root, link.Name, func(temporary string) error { return root.Symlink(link.Linkname, temporary) }); err != nil {
			return nil, err
		}
	}
	return leftOut, nil
}

// staysInside allows ".." only at a target's start: after another link, it could lead anywhere.
func staysInside(name, target string) bool {
	tidy := strings.Join(slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." }), "/")
	return target != "" && cmp.Or(tidy, ".") == path.Clean(target) && !path.IsAbs(target) && !strings.ContainsAny(target, `\:`) && filepath.IsLocal(path.Join(path.Dir(name), target))
}

// makeFolder leaves the mode of a folder that is there, which may be keeping its owner's files private.
func makeFolder(root *os.Root, name string, mode fs.FileMode) error {
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		return nil
	}
	if err := root.Mkdir(name, mode); err != nil {
		return err
	}
	return root.Chmod(name, mode)
}

// replace makes a file or link beside name and then renames it, so that a failure leaves an older one whole.
func replace(root *os.Root, name string, create func(temporary string) error) error {
	if info, err := root.Lstat(name); err == nil && info.Mode().Type()&^fs.ModeSymlink != 0 {
		return fmt.Errorf("cannot write %.80q, as a folder or a special file has that name: %w", name, fs.ErrExist)
	}
	temporary := filepath.Join(filepath.Dir(name), ".cellar-"+rand.Text())
	defer func() { _ = root.Remove(temporary) }()
	if err := create(temporary); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}

func writeFile(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}
