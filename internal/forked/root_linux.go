package forked

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
)

// Places inside a sandbox.
const (
	WorkspacePath = "/workspace"
	HomePath      = "/home/user"
	OurPath       = "/opt/cellar"
	GuestPath     = OurPath + "/guest"
	LayerPath     = OurPath + "/venv"
	ScriptsPath   = OurPath + "/bin"
	TmpLinkPath   = "/var/tmp"
)

// ScratchPaths are the writable places. /tmp is last because the others are bound from below it.
var ScratchPaths = []string{WorkspacePath, HomePath, "/dev/shm", LayerPath, "/tmp"}

// systemPaths is all of the host that a sandbox sees, besides its interpreter.
// Whole folders are avoided where secrets are common: /etc, /usr/src, /usr/local/etc.
var systemPaths = strings.Fields(`
	/bin /sbin /lib /lib32 /lib64
	/usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share
	/usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share /usr/local/go
	/etc/java-*/security/java.security /etc/java-*/security/*.policy /etc/java-*/logging.properties
	/etc/ld.so.cache /etc/alternatives /etc/fonts /etc/matplotlibrc /etc/mime.types /etc/os-release /etc/protocols /etc/services
	/etc/R/Renviron /etc/R/ldpaths /etc/R/Makeconf
	/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates/extracted /etc/crypto-policies
	/etc/pki/ca-trust/extracted /etc/pki/tls/cert.pem /etc/pki/tls/certs/ca-bundle.crt /etc/pki/tls/openssl.cnf`)

func expand(patterns []string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // they are well formed
		paths = append(paths, matches...)
	}
	return paths
}

// stores are package stores, such as Nix's. They are shown whole, as an interpreter's libraries are spread across them.
var stores = []string{"/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"}

// Devices are the host's that a sandbox has in /dev.
var Devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

// Links holds the path and the target of each link that is not the host's.
var Links = [][2]string{
	{"/dev/fd", "/proc/self/fd"}, {"/dev/stdin", "fd/0"}, {"/dev/stdout", "fd/1"}, {"/dev/stderr", "fd/2"},
	{TmpLinkPath, "/tmp"}, {"/etc/mtab", "/proc/self/mounts"},
}

// EtcFiles returns the name and the text of each file in /etc that is not the host's.
func EtcFiles(user, group int) [][2]string {
	return [][2]string{ // the user comes first, as its id may be one of the others'
		{"passwd", fmt.Sprintf("user:x:%d:%d::/home/user:/bin/bash\nroot:x:0:0::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n", user, group)},
		{"group", fmt.Sprintf("user:x:%d:\nroot:x:0:\nnogroup:x:65534:\n", group)},
		{"hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"},
		{"hostname", "sandbox\n"},
		{"nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
	}
}

// Root is the read-only root of an environment's sandboxes.
type Root struct {
	environment *boot.Environment
	Entries     []Entry
	Scripts     [][2]string // name and text
	inside      func(string) string
	toolDirs    []string
}

// Entry is a host path, and the place where a sandbox sees it.
type Entry struct {
	Host, Inside string
	IsDir        bool
	Link         string
}

// Within reports whether the path is the folder, or below it.
func Within(path, folder string) bool { return strings.HasPrefix(path+"/", folder+"/") }

// InScratch reports whether the path is in one of the writable places.
func InScratch(path string) bool {
	return slices.ContainsFunc(ScratchPaths, func(folder string) bool { return Within(path, folder) })
}

// NewRoot takes a function that returns where a sandbox sees one of the host's paths.
func NewRoot(environment *boot.Environment, guestFolder string, inside func(string) string) (*Root, error) {
	r := &Root{environment: environment, inside: inside}
	for _, path := range expand(systemPaths) {
		r.add(path, filepath.Dir(path) == "/" || filepath.Dir(path) == "/usr")
	}
	for _, store := range stores {
		if Within(environment.Executable, store) {
			r.add(store, false)
		}
	}
	if _, err := os.Stat("/bin/ls"); err != nil {
		r.addTools(append(filepath.SplitList(os.Getenv("PATH")), "/run/current-system/sw/bin"), stores)
	}
	// A prefix may be a project's folder or ~/.local, so only its usual parts are shown.
	for _, prefix := range environment.Prefixes {
		parts := []string{"bin", "lib", "lib64", "include", "ssl"}
		if _, err := os.Stat(filepath.Join(prefix, "conda-meta")); err == nil {
			parts = append(parts, "share", "etc/fonts")
		}
		for _, part := range parts {
			r.add(filepath.Join(prefix, part), false)
		}
	}
	for _, path := range slices.Concat(environment.SiteDirs, environment.BinDirs, []string{environment.Executable, environment.PipWheel}) {
		r.add(path, false)
	}
	if !slices.ContainsFunc(r.Entries, func(e Entry) bool { return Within(environment.Executable, e.Host) }) {
		return nil, fmt.Errorf("cannot reach the interpreter %s: name another with Environment.Python", environment.Executable)
	}
	r.Entries = append(r.Entries, Entry{Host: guestFolder, Inside: GuestPath, IsDir: true})
	r.wrapScripts()
	return r, nil
}

// addTools serves a system such as NixOS, whose commands are not in /bin. Of the
// folders, it puts on the sandbox's PATH those that lie in a store, and shows that store.
func (r *Root) addTools(folders, stores []string) {
	for _, folder := range folders {
		folder, _ = filepath.EvalSymlinks(folder)
		for _, store := range stores {
			if Within(folder, store) && !slices.Contains(r.toolDirs, folder) {
				r.add(store, false)
				r.toolDirs = append(r.toolDirs, folder)
			}
		}
	}
}

// add shows a path, if it exists and is not shown already. A link is followed unless keepLink is set.
func (r *Root) add(path string, keepLink bool) {
	info, err := os.Stat(path)
	if err != nil || slices.ContainsFunc(r.Entries, func(e Entry) bool { return Within(path, e.Host) }) {
		return
	}
	added := Entry{Host: path, Inside: r.inside(path), IsDir: info.IsDir()}
	if keepLink {
		added.Link, _ = os.Readlink(path)
	}
	r.Entries = slices.DeleteFunc(r.Entries, func(e Entry) bool { return Within(e.Host, path) })
	r.Entries = append(r.Entries, added)
}

// wrapScripts lets packages' commands run on the sandbox's interpreter, whichever one their first line names.
func (r *Root) wrapScripts() {
	const maxScripts = 500
	seen := map[string]bool{}
	for _, folder := range r.environment.BinDirs {
		if folder == "/usr/bin" { // mostly not packages' commands, and they do run as they are
			continue
		}
		names, _ := os.ReadDir(folder)
		for _, name := range names {
			path := filepath.Join(folder, name.Name())
			if seen[name.Name()] || !name.Type().IsRegular() || len(r.Scripts) == maxScripts || !isPythonScript(path) {
				continue
			}
			seen[name.Name()] = true
			quoted := "'" + strings.ReplaceAll(r.inside(path), "'", `'\''`) + "'"
			r.Scripts = append(r.Scripts, [2]string{name.Name(), fmt.Sprintf("#!/bin/sh\nexec %s/bin/python %s \"$@\"\n", LayerPath, quoted)})
		}
	}
}

func isPythonScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head, _ := io.ReadAll(io.LimitReader(file, 512))
	// Installers hide a long path to the interpreter behind a line of sh that Python reads as a string.
	first, rest, _ := strings.Cut(string(head), "\n")
	return strings.HasPrefix(first, "#!") && (strings.Contains(first, "python") || strings.HasPrefix(rest, "'''exec'"))
}

// LayerStep makes, in a folder, the virtual environment that every Python in the sandbox runs in.
func (r *Root) LayerStep(folder string) Step {
	siteDirs, plainPaths := []string{}, []string{GuestPath}
	for _, folder := range r.environment.SiteDirs {
		siteDirs = append(siteDirs, r.inside(folder))
	}
	if wheel := r.environment.PipWheel; wheel != "" {
		plainPaths = append(plainPaths, r.inside(wheel))
	}
	return MakeLayer(folder, LayerPath, r.inside(r.environment.Executable), siteDirs, plainPaths)
}

// Variables returns the environment of a template whose libraries may use this many threads.
func (r *Root) Variables(threads int) map[string]string {
	path := []string{LayerPath + "/bin", ScriptsPath}
	for _, folder := range slices.Concat(r.environment.BinDirs, r.toolDirs) {
		path = append(path, r.inside(folder))
	}
	variables := map[string]string{
		"PATH": strings.Join(append(path, "/usr/local/bin", "/usr/bin", "/bin"), ":"), "VIRTUAL_ENV": LayerPath,
		"HOME": HomePath, "USER": "user", "LOGNAME": "user",
	}
	boot.SetCoreCount(variables, threads)
	if base := r.environment.Prefixes[0]; r.inside(base) != base { // a moved interpreter would look for these at its old path
		variables["LD_LIBRARY_PATH"] = r.inside(base) + "/lib"
		variables["PYTHONTZPATH"] = r.inside(base) + "/share/zoneinfo:/usr/share/zoneinfo"
		if _, err := os.Stat(base + "/ssl/cacert.pem"); err == nil {
			variables["SSL_CERT_FILE"] = r.inside(base) + "/ssl/cacert.pem"
		}
	}
	return r.environment.Variables(variables)
}

// mountsOf returns a request's mounts, a lasting workspace included, outer ones first.
func (r *Root) mountsOf(request cellar.Request) ([]cellar.Mount, error) {
	mounts := slices.Clone(request.Spec.Mounts)
	if request.Workspace != "" {
		mounts = append(mounts, cellar.Mount{Host: request.Workspace, Guest: WorkspacePath})
	}
	slices.SortStableFunc(mounts, func(a, b cellar.Mount) int { return cmp.Compare(a.Guest, b.Guest) })
	for i, mount := range mounts {
		if i > 0 && mounts[i-1].Guest == mount.Guest {
			return nil, fmt.Errorf("%w: two mounts are at %s: move one", cellar.ErrInvalid, mount.Guest)
		}
		for _, reserved := range []string{"/proc", "/dev", OurPath} {
			if Within(mount.Guest, reserved) || Within(reserved, mount.Guest) {
				return nil, fmt.Errorf("%w: cannot mount at %s, since the sandbox needs %s: choose a path such as /data", cellar.ErrInvalid, mount.Guest, reserved)
			}
		}
		if hidden := r.hiddenBy(mount); hidden != "" {
			return nil, fmt.Errorf("%w: cannot mount at %s, since it would hide Python's %s: choose a path such as /data", cellar.ErrInvalid, mount.Guest, hidden)
		}
	}
	return mounts, nil
}

// hiddenBy returns a part of the interpreter that a mount would cover, and not
// replace with the same files. A forked kernel would start, and then fail to import.
func (r *Root) hiddenBy(mount cellar.Mount) string {
	for _, path := range append([]string{r.environment.Executable}, r.environment.SiteDirs...) {
		below, covered := strings.CutPrefix(r.inside(path), mount.Guest+"/")
		if !covered {
			continue
		}
		original, _ := os.Stat(path)
		if shown, _ := os.Stat(filepath.Join(mount.Host, below)); !os.SameFile(original, shown) {
			return path
		}
	}
	return ""
}

// UsesDataPath reports whether a mount or the interpreter needs the place of the link to the workspace.
func (r *Root) UsesDataPath(mounts []cellar.Mount) bool {
	overlaps := func(path string) bool {
		return Within(path, boot.DataPath) || Within(boot.DataPath, path)
	}
	return slices.ContainsFunc(mounts, func(m cellar.Mount) bool { return overlaps(m.Guest) }) ||
		slices.ContainsFunc(r.Entries, func(e Entry) bool { return overlaps(e.Inside) })
}
