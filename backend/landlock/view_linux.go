package landlock

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/linux/landlock"
)

// A mount is a host path, and the place where the broker shows it. Linux knows nothing of it.
type mount struct {
	inside, real string
	kind         kind
}

// A kind is one of those in the guest's broker/view.py.
type kind string

const (
	scratch   kind = "scratch"
	writable  kind = "writable"
	readOnly  kind = "read-only"
	device    kind = "device"
	terminals kind = "terminals"
	proc      kind = "proc"
)

func (m mount) MarshalJSON() ([]byte, error) { return json.Marshal([]any{m.inside, m.real, m.kind}) }

func hostMount(m cellar.Mount) mount {
	if m.ReadOnly {
		return mount{m.Guest, m.Host, readOnly}
	}
	return mount{m.Guest, m.Host, writable}
}

// brokerRules gives the broker what it needs to serve the mounts.
func brokerRules(mounts []mount) (rules []landlock.Rule) {
	for _, m := range mounts {
		access := landlock.Use
		switch m.kind {
		case scratch, writable:
			access = landlock.Write
		case readOnly:
			access = landlock.Read
		}
		rules = append(rules, landlock.Rule{Path: m.real, Access: access})
	}
	return rules
}

// codeRules lets code itself only read and run. It opens all else through the broker.
func codeRules(mounts []mount) (rules []landlock.Rule) {
	for _, m := range mounts {
		if m.kind == scratch || m.kind == writable || m.kind == readOnly {
			rules = append(rules, landlock.Rule{Path: m.real, Access: landlock.Read})
		}
	}
	return rules
}

// buildRoot fills the folder that stands for / in every sandbox: our own files, and an empty one below each mount.
func (c *confiner) buildRoot(guestFolder string, reach []cellar.Mount) error {
	top := c.folder.path + "/root"
	b := builder{top: top, user: -1, group: -1}
	for _, folder := range slices.Concat(forked.ScratchPaths, forked.SysFolders, []string{"/etc", "/var", "/run", forked.ScriptsPath}) {
		b.folder(folder)
	}
	// The template imports the guest from its real place, and its forks go on looking there.
	c.shown = []mount{{"/", top, readOnly}, {guestFolder, guestFolder, readOnly}, {"/proc", "/proc", proc}}
	for _, e := range c.root.Entries {
		if e.Inside != forked.GuestPath && slices.ContainsFunc([]string{forked.LayerPath, forked.GuestPath}, func(ours string) bool { return forked.Within(e.Inside, ours) }) {
			return fmt.Errorf("%w: Python has files in %s, where sandboxes keep their own: install it elsewhere", cellar.ErrUnsupported, e.Host)
		} else if e.Link != "" {
			b.link(e.Link, e.Inside)
		} else {
			c.shown = append(c.shown, mount{e.Inside, e.Host, readOnly})
		}
	}
	for _, name := range slices.Concat(forked.Devices, []string{"ptmx", "pts"}) {
		if m := (mount{"/dev/" + name, "/dev/" + name, device}); unix.Access(m.real, unix.F_OK) == nil {
			if name == "pts" {
				m.kind = terminals
			}
			c.shown = append(c.shown, m)
		}
	}
	links := slices.Clone(forked.Links)
	if !c.root.UsesDataPath(reach) {
		links = append(links, [2]string{boot.DataPath, forked.WorkspacePath})
	}
	for _, link := range links {
		if c.showsBelow(link[0]) {
			b.folder(link[0])
		} else {
			b.link(link[1], link[0])
		}
	}
	for _, file := range forked.EtcFiles(0, 0) { // a sandbox has its own copy of those that name its user
		b.file("/etc/"+file[0], file[1], 0o644)
	}
	for _, file := range forked.SysFiles() {
		b.file(file[0], file[1], 0o444)
	}
	for _, script := range c.root.Scripts {
		b.file(forked.ScriptsPath+"/"+script[0], script[1], 0o755)
	}
	for _, m := range c.shown {
		b.placeFor(m.inside, m.real)
	}
	for _, m := range reach {
		if !forked.InScratch(m.Guest) {
			b.placeFor(m.Guest, m.Host)
		}
	}
	return b.err
}

func (c *confiner) showsBelow(place string) bool {
	return slices.ContainsFunc(c.shown, func(m mount) bool { return forked.Within(m.inside, place) })
}

// buildView makes the sandbox's own folders, and lists all its mounts.
func (l *sandboxLayout) buildView() error {
	b := builder{top: l.folder, user: -1, group: -1}
	if l.users.Foreign() {
		b.user, b.group = l.user, l.group
	}
	for _, m := range l.shown {
		if !slices.ContainsFunc(l.Mounts, func(over cellar.Mount) bool { return forked.Within(m.inside, over.Guest) }) {
			l.view = append(l.view, m)
		}
	}
	if l.showsBelow(forked.TmpLinkPath) { // so it cannot be a link. Of a folder's two places, the later one names it
		l.view = append(l.view, mount{forked.TmpLinkPath, l.own("/tmp"), scratch})
	}
	for _, place := range forked.ScratchPaths {
		b.folder("/" + path.Base(place))
		l.view = append(l.view, mount{place, l.own(place), scratch})
	}
	b.folder("/proc")
	for _, file := range forked.EtcFiles(l.user, l.group)[:2] {
		b.file("/"+file[0], file[1], 0o644)
		l.view = append(l.view, mount{"/etc/" + file[0], l.own(file[0]), readOnly})
	}
	for _, m := range l.Mounts {
		if err := l.makePlace(m, b); err != nil {
			return fmt.Errorf("%w: cannot mount at %s (%w): choose another path in the sandbox, such as /data", cellar.ErrInvalid, m.Guest, err)
		}
		l.view = append(slices.DeleteFunc(l.view, func(under mount) bool { return under.inside == m.Guest }), hostMount(m))
	}
	return b.err
}

// own returns the real path of one of the sandbox's own places.
func (l *sandboxLayout) own(place string) string { return l.folder + "/" + path.Base(place) }

// makePlace gives a mount a name in the writable folder that holds it, so that a listing shows it.
func (l *sandboxLayout) makePlace(m cellar.Mount, b builder) error {
	var holder mount
	for _, other := range l.view {
		if other.inside != m.Guest && forked.Within(m.Guest, other.inside) && len(other.inside) > len(holder.inside) {
			holder = other
		}
	}
	if holder.kind != scratch && holder.kind != writable {
		return nil
	}
	b.top = holder.real
	b.placeFor(strings.TrimPrefix(m.Guest, holder.inside), m.Host)
	return b.err
}

// builder makes files below a folder, with modes that do not depend on the umask. It keeps its first error.
// The folder may be one that code writes in, so no link is followed.
type builder struct {
	top         string
	user, group int
	err         error
}

// at calls create with the folder that holds the path, which it makes if need be, and the last name.
func (b *builder) at(place string, create func(folder int, name string) error) {
	if b.err != nil {
		return
	}
	if b.err = os.Mkdir(b.top, 0o755); b.err == nil {
		b.err = os.Chmod(b.top, 0o755)
	} else if errors.Is(b.err, fs.ErrExist) {
		b.err = nil
	}
	folder, err := unix.Open(b.top, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	names := strings.Split(strings.Trim(place, "/"), "/")
	for ; err == nil && len(names) > 1; names = names[1:] {
		parent := folder
		folder, err = b.enter(parent, names[0])
		_ = unix.Close(parent)
	}
	if err == nil {
		err = create(folder, names[0])
		_ = unix.Close(folder)
	}
	if err != nil {
		b.err = &fs.PathError{Op: "make", Path: b.top + place, Err: err}
	}
}

func (b *builder) enter(parent int, name string) (int, error) {
	made := unix.Mkdirat(parent, name, 0o755)
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP):
		err = errors.New("a link or a file is in the way")
	case err != nil && made != unix.EEXIST && made != nil:
		err = made
	case err == nil && made == nil:
		if err = b.adopt(fd, 0o755); err != nil {
			_ = unix.Close(fd)
		}
	}
	return fd, err
}

func (b *builder) adopt(fd int, mode uint32) error {
	return errors.Join(unix.Fchmod(fd, mode), unix.Fchown(fd, b.user, b.group))
}

func (b *builder) folder(place string) {
	b.at(place+"/.", func(int, string) error { return nil })
}

func (b *builder) link(target, place string) {
	b.at(place, func(folder int, name string) error { return unix.Symlinkat(target, folder, name) })
}

// file leaves one that is there already as it is.
func (b *builder) file(place, text string, mode uint32) {
	b.at(place, func(folder int, name string) error {
		fd, err := unix.Openat(folder, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		if err == unix.EEXIST {
			return nil
		} else if err != nil {
			return err
		}
		_, err = unix.Write(fd, []byte(text))
		return errors.Join(err, b.adopt(fd, mode), unix.Close(fd))
	})
}

// placeFor makes an empty file or folder, whichever the real path is.
func (b *builder) placeFor(place, real string) {
	if info, err := os.Stat(real); err == nil && !info.IsDir() {
		b.file(place, "", 0o644)
	} else if place != "/" {
		b.folder(place)
	}
}
