package e2b

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const (
	home        = "/home/user"
	workspace   = "/workspace"
	maxPathSize = 4096
	maxLinks    = 40 // in one path, as in Linux
)

var errLongPath = api.Invalid.Errorf("the path is over %d bytes: give a shorter one", maxPathSize)

// absolute returns the clean path that a name means to E2B's clients.
func absolute(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(home, name)
}

// splitRoot returns the folder open to file calls that holds an absolute path, and the names below it.
func splitRoot(name string) (root string, names []string, err error) {
	if len(name) > maxPathSize {
		return "", nil, errLongPath
	}
	for _, root := range []string{home, "/tmp", workspace} {
		if rest, below := strings.CutPrefix(name+"/", root+"/"); below {
			return root, strings.FieldsFunc(rest, func(r rune) bool { return r == '/' }), nil
		}
	}
	return "", nil, api.Invalid.Errorf("Cellar's file calls do not reach %.200q: give a path below %s, /tmp or %s, or use a command", name, home, workspace)
}

// resolve returns the path without links that an absolute one leads to, whether
// or not something is there. A sandbox's file methods follow no link themselves,
// so a link that changes meanwhile gives an error and never leads outside.
func (c *call) resolve(name string) (string, error) {
	for range maxLinks {
		root, names, err := splitRoot(name)
		if err != nil {
			return "", err
		}
		info, err := c.sandbox.StatFile(c.Ctx, name)
		if err == nil && info.Type != cellar.TypeSymlink || errors.Is(err, fs.ErrNotExist) {
			return name, nil
		}
		link, rest := name, names[len(names):]
		if errors.Is(err, cellar.ErrInvalid) { // as it is if a folder on the way is a link
			link = root
			for i := 0; i < len(names) && info.Type != cellar.TypeSymlink; i++ {
				link, rest = path.Join(link, names[i]), names[i+1:]
				if info, err = c.sandbox.StatFile(c.Ctx, link); err != nil {
					break
				}
			}
			if errors.Is(err, cellar.ErrInvalid) || err == nil && info.Type != cellar.TypeSymlink {
				return name, nil // the call itself says what is wrong
			}
		}
		if err != nil {
			return "", err
		}
		name = path.Join(targetOf(link, info), path.Join(rest...))
	}
	return "", api.Invalid.Errorf("the path leads through more than %d links: name its target", maxLinks)
}

// resolveFolder is resolve for a call that acts on a link itself.
func (c *call) resolveFolder(name string) (string, error) {
	if _, names, err := splitRoot(name); err != nil || len(names) == 0 {
		return name, err
	}
	folder, err := c.resolve(path.Dir(name))
	return path.Join(folder, path.Base(name)), err
}

func targetOf(link string, info cellar.FileInfo) string {
	if path.IsAbs(info.Target) {
		return path.Clean(info.Target)
	}
	return path.Join(path.Dir(link), info.Target)
}
