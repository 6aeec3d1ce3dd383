package cellar

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/tarball"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	maxFolderEntries = 100_000
	maxFolderNames   = 32 << 20 // bytes of paths and links' targets, which are held until the files are in
)

// UploadFolder copies what is in a folder of the host into a folder of the
// sandbox, as [Sandbox.WriteArchive] does. Links are copied, and never followed.
func (s *Sandbox) UploadFolder(ctx context.Context, local, folder string) error {
	root, err := os.OpenRoot(local)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return pipe(func(w io.Writer) error { return tarball.Pack(root, w) }, func(r io.Reader) error { return s.WriteArchive(ctx, folder, r) })
}

// DownloadFolder copies what is in a folder of the sandbox into a folder of the host, which it
// makes if need be. Files there of the same names are replaced, each as a whole. Modes are kept,
// less writing by all users. Links that lead out of the folder are not made, and are returned.
func (s *Sandbox) DownloadFolder(ctx context.Context, folder, local string) (leftOut []string, err error) {
	entries, err := s.folderEntries(ctx, folder)
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(local)
	isNew := errors.Is(err, fs.ErrNotExist)
	if err := os.MkdirAll(local, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(local)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	err = pipe(func(w io.Writer) error { return s.pack(ctx, entries, w) }, func(r io.Reader) (err error) {
		leftOut, err = tarball.Unpack(r, root, isNew)
		return err
	})
	return leftOut, err
}

// pipe returns the error of the side that failed first.
func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(writer)
		_ = writer.CloseWithError(err)
		written <- err
	}()
	err := read(reader)
	_ = reader.Close()
	if first := <-written; first != nil && !errors.Is(first, io.ErrClosedPipe) {
		return first
	}
	return err
}

// ReadArchive writes a folder's files, folders and links to w as a tar archive: up to 100,000
// entries, within [Limits.Disk]. It writes nothing if the folder is missing or too large.
// Names stay inside the archive, but a link may lead anywhere.
func (s *Sandbox) ReadArchive(ctx context.Context, folder string, w io.Writer) error {
	entries, err := s.folderEntries(ctx, folder)
	if err != nil {
		return err
	}
	return s.pack(ctx, entries, w)
}

// folderEntry is a file and its name within a folder.
type folderEntry struct {
	FileInfo
	name string
}

// folderEntries lists a folder, itself first. A guest can forge a listing, so each entry must lie in a folder that came before it.
func (s *Sandbox) folderEntries(ctx context.Context, folder string) ([]folderEntry, error) {
	folder, err := s.cleanPath(folder)
	if err != nil {
		return nil, err
	}
	top, err := s.StatFile(ctx, folder)
	if err != nil {
		return nil, err
	} else if top.Type != TypeDirectory {
		return nil, errorf(ErrInvalid, "%.80q is not a folder: read it as a file", folder)
	}
	listed, err := s.ListFiles(ctx, folder, 0)
	if err != nil {
		return nil, err
	}
	entries, folders, room := []folderEntry{{top, "."}}, map[string]bool{".": true}, s.request.Spec.Limits.Disk
	for _, info := range listed {
		name := strings.TrimPrefix(info.Path, folder+"/")
		if !fs.ValidPath(name) || name == "." || path.Join(folder, name) != info.Path || !folders[path.Dir(name)] || info.Size < 0 {
			return nil, errorf(ErrInvalid, "the folder's listing has %.80q, which is malformed or out of place: rename it", info.Path)
		}
		if folders[name] = info.Type == TypeDirectory; folders[name] && strings.Count(name, "/") >= maxListDepth-1 {
			return nil, errorf(ErrInvalid, "the folder is %d levels deep or more: take a part of it", maxListDepth)
		}
		if info.Type == TypeFile {
			if room -= info.Size; room < 0 { // sparse files and mounts can be
				return nil, s.folderTooLarge()
			} else if err := s.checkReadable(ctx, info); err != nil {
				return nil, err
			}
		}
		entries = append(entries, folderEntry{info, name})
	}
	return entries, nil
}

// checkReadable tries a file whose mode or name is in doubt, since an archive that has begun cannot say why it broke off.
func (s *Sandbox) checkReadable(ctx context.Context, file FileInfo) error {
	if file.Mode&0o400 != 0 && !strings.ContainsRune(file.Path, utf8.RuneError) {
		return nil
	}
	content, err := s.ReadFile(ctx, file.Path)
	if err != nil {
		return fmt.Errorf("the folder has %.200q, which cannot be read: change its mode, or its name if that is not UTF-8: %w", file.Path, err)
	}
	return content.Close()
}

func (s *Sandbox) folderTooLarge() error {
	return errorf(ErrInvalid, "the folder is over the disk limit of %s: take a part of it, or raise the limit", bytesize.Format(s.request.Spec.Limits.Disk))
}

func (s *Sandbox) pack(ctx context.Context, entries []folderEntry, w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, entry := range entries {
		var err error
		header := &tar.Header{Name: entry.name, Mode: int64(entry.Mode & 0o777), ModTime: entry.Modified}
		switch entry.Type {
		case TypeDirectory:
			header.Typeflag, header.Name = tar.TypeDir, entry.name+"/"
			err = archive.WriteHeader(header)
		case TypeSymlink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Target
			err = archive.WriteHeader(header)
		case TypeFile:
			var content io.ReadCloser
			if content, err = s.ReadFile(ctx, entry.Path); err == nil {
				header.Size = entry.Size
				err = tarball.AddFile(archive, header, content)
				_ = content.Close()
			}
		default:
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

// WriteArchive unpacks a tar archive's files, folders and links into a folder, with their modes: up
// to 100,000 entries, within [Limits.Disk]. Files of the same names are replaced, each as a whole, and
// others stay. After a failure, some may have been written. It needs a shell that takes input.
func (s *Sandbox) WriteArchive(ctx context.Context, folder string, content io.Reader) error {
	folder, err := s.cleanPath(folder)
	if err = cmp.Or(err, s.manager.capabilities.require(FeatureShell, FeatureStdin)); err != nil {
		return err
	}
	isNew, err := s.ensureFolder(ctx, folder)
	if err != nil {
		return err
	}
	last := finishing{Modes: map[string]int64{}, Links: map[string]string{}}
	archive, room, names := tar.NewReader(content), s.request.Spec.Limits.Disk, 0
	for count := 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return s.finishFolder(ctx, folder, last)
		} else if err != nil {
			return errorf(ErrInvalid, "the archive is malformed or cut short (%.200v): send an uncompressed tar archive", err)
		}
		name := path.Clean(header.Name)
		if names += len(name) + len(header.Linkname); count > maxFolderEntries || names > maxFolderNames {
			return errorf(ErrInvalid, "the folder has over %d entries, or %s of names: send a part of it", maxFolderEntries, bytesize.Format(maxFolderNames))
		}
		switch mode := header.Mode & 0o777; {
		case !fs.ValidPath(name):
			err = errorf(ErrInvalid, "the name %.80q is not UTF-8, or leads out of the folder: rename it", header.Name)
		case header.Typeflag == tar.TypeXGlobalHeader, header.Typeflag == tar.TypeDir && name == "." && !isNew:
		case header.Typeflag == tar.TypeDir:
			last.Modes[name] = mode | 0o700
			_, err = s.ensureFolder(ctx, path.Join(folder, name))
		case header.Typeflag == tar.TypeSymlink:
			last.Links[name] = header.Linkname
		case header.Typeflag != tar.TypeReg:
			err = errorf(ErrInvalid, "%.80q is a hard link or a special file: leave it out, or give tar --hard-dereference", name)
		case header.Size > room:
			err = s.folderTooLarge()
		default:
			last.Modes[name], room = mode, room-header.Size
			err = s.WriteFile(ctx, path.Join(folder, name), archive)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Sandbox) ensureFolder(ctx context.Context, name string) (isNew bool, err error) {
	if isRoot(name) {
		return false, nil
	}
	if err = s.MakeDir(ctx, name); errors.Is(err, fs.ErrExist) {
		if info, _ := s.StatFile(ctx, name); info.Type == TypeDirectory {
			return false, nil
		}
	}
	return err == nil, err
}

// finishing is what a back end's file calls cannot do, by path within the folder.
type finishing struct {
	Modes map[string]int64
	Links map[string]string
}

// finishCommand is isolated, so that it imports nothing from the folder.
const finishCommand = `exec python3 -I -S -c '
import json, os, sys
last = json.load(sys.stdin.buffer)
for name, mode in last["Modes"].items():
    os.chmod(name, mode)
for name, target in last["Links"].items():
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    if os.path.lexists(name):
        os.unlink(name)
    os.symlink(target, name)
'`

func (s *Sandbox) finishFolder(ctx context.Context, folder string, last finishing) error {
	input, err := json.Marshal(last)
	if err != nil {
		return err
	}
	result, err := s.Shell(ctx, finishCommand, WithDir(folder), WithStdin(bytes.NewReader(input)))
	if err != nil || result.Status == StatusOK {
		return err
	}
	stderr := strings.TrimSpace(result.Stderr)
	return cmp.Or(ctx.Err(), errorf(ErrInvalid, "the files are in, but their modes and links could not be set: %.200q",
		cmp.Or(stderr[strings.LastIndexByte(stderr, '\n')+1:], fmt.Sprint(result.Status))))
}
