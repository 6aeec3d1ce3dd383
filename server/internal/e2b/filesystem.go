package e2b

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const (
	typeFile, typeDirectory, typeSymlink = "FILE_TYPE_FILE", "FILE_TYPE_DIRECTORY", "FILE_TYPE_SYMLINK"

	// folderSize is what E2B's file system gives for a folder. Ours gives none.
	folderSize = 4096
	// maxListedLinks is how many links a listing follows to tell files from folders.
	maxListedLinks = 1000
)

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

type pathRequest struct {
	Path  string `json:"path"`
	Depth uint16 `json:"depth"`
}

type entryResponse struct {
	Entry entry `json:"entry"`
}

type listResponse struct {
	Entries []entry `json:"entries"`
}

func entryOf(name string, info cellar.FileInfo) entry {
	e := entry{Name: path.Base(name), Path: name, Type: typeFile, Size: info.Size, Mode: info.Mode, Owner: user, Group: user}
	// Code can give a file any time, and the protocol has only the years 1 to 9999.
	if year := info.Modified.UTC().Year(); year >= 1 && year <= 9999 {
		e.ModifiedTime = info.Modified.UTC()
	}
	mode := fs.FileMode(info.Mode).Perm()
	switch info.Type {
	case cellar.TypeDirectory:
		e.Type, e.Size, mode = typeDirectory, folderSize, mode|fs.ModeDir
	case cellar.TypeSymlink:
		e.Type, e.SymlinkTarget, mode = typeSymlink, targetOf(name, info), mode|fs.ModeSymlink
	}
	e.Permissions = mode.String()
	return e
}

// followLink gives a link's entry the type and mode of its target, if that can be reached.
func (c *call) followLink(link *entry) {
	target, err := c.resolve(link.Path)
	if err != nil {
		return
	}
	if info, err := c.sandbox.StatFile(c.Ctx, target); err == nil {
		link.Type, link.Mode, link.SymlinkTarget = entryOf(target, info).Type, info.Mode, target
	}
}

func statPath(c *call, request pathRequest) (entryResponse, error) {
	name := absolute(request.Path)
	resolved, err := c.resolveFolder(name)
	if err != nil {
		return entryResponse{}, err
	}
	info, err := c.sandbox.StatFile(c.Ctx, resolved)
	if errors.Is(err, cellar.ErrInvalid) { // as for a path below a file, where nothing can be
		return entryResponse{}, api.FileNotFound.Errorf("%v", err)
	} else if err != nil {
		return entryResponse{}, err
	}
	described := []entry{entryOf(name, info)}
	if info.Type == cellar.TypeSymlink {
		c.followLink(&described[0])
	}
	err = c.addMetadata(path.Dir(name), described)
	return entryResponse{described[0]}, err
}

func listDir(c *call, request pathRequest) (listResponse, error) {
	listing := listResponse{Entries: []entry{}}
	name := absolute(request.Path)
	folder, err := c.resolve(name)
	if err != nil {
		return listing, err
	}
	infos, err := c.sandbox.ListFiles(c.Ctx, folder, int(cmp.Or(request.Depth, 1)))
	if err != nil {
		return listing, err
	}
	links := 0
	for _, info := range infos {
		if !path.IsAbs(info.Path) {
			info.Path = path.Join(workspace, info.Path)
		}
		if info.Path == folder {
			return listing, api.Invalid.Errorf("%.200q is not a directory: list the one that holds it", name)
		}
		described := entryOf(path.Join(name, strings.TrimPrefix(info.Path, folder)), info)
		if info.Type == cellar.TypeSymlink && links < maxListedLinks {
			links++
			c.followLink(&described)
		}
		listing.Entries = append(listing.Entries, described)
	}
	return listing, c.addMetadata(name, listing.Entries)
}

func makeDir(c *call, request pathRequest) (entryResponse, error) {
	name, err := c.resolve(absolute(request.Path))
	if err != nil {
		return entryResponse{}, err
	}
	made := c.sandbox.MakeDir(c.Ctx, name)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return entryResponse{}, made
	}
	response, err := statPath(c, request)
	// The SDKs take "already exists" to mean that the directory is there.
	if err == nil && response.Entry.Type != typeDirectory {
		return response, api.Invalid.Errorf("%.200q is there and is not a directory: remove it, or choose another path", name)
	}
	return response, cmp.Or(made, err)
}

func movePath(c *call, request struct{ Source, Destination string }) (entryResponse, error) {
	from, err := c.resolveFolder(absolute(request.Source))
	if err != nil {
		return entryResponse{}, err
	}
	to, err := c.resolveFolder(absolute(request.Destination))
	if err != nil {
		return entryResponse{}, err
	}
	if err := c.sandbox.MoveFile(c.Ctx, from, to); err != nil {
		return entryResponse{}, err
	}
	return statPath(c, pathRequest{Path: request.Destination})
}

func removePath(c *call, request pathRequest) (nothing, error) {
	name, err := c.resolveFolder(absolute(request.Path))
	if err == nil {
		err = c.sandbox.RemoveFile(c.Ctx, name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return nothing{}, err
}
