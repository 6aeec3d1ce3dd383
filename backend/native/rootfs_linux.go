package native

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/guest/boot"
)

// Places inside a sandbox.
const (
	workspacePath = "/workspace"
	homePath      = "/home/user"
	ourPath       = "/opt/cellar"
	guestPath     = ourPath + "/guest"
	layerPath     = ourPath + "/venv"
	scriptsPath   = ourPath + "/bin"
	stagingPath   = ourPath + "/staging"
	emptyPath     = ourPath + "/empty" // covers the folders of hiddenInProc
	movedPath     = ourPath + "/host"  // for host paths that a writable place would hide
	tmpLinkPath   = "/var/tmp"
	sandboxUser   = 1000
)

// scratchPaths are the writable places. /tmp is last because the others are bound from below it.
var scratchPaths = []string{workspacePath, homePath, "/dev/shm", layerPath, "/tmp"}

// systemPaths is all of the host that a sandbox sees, besides its interpreter.
// Whole folders are avoided where secrets are common: /etc, /usr/src, /usr/local/etc.
var systemPaths = strings.Fields(`
	/bin /sbin /lib /lib32 /lib64
	/usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share
	/usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share
	/etc/ld.so.cache /etc/alternatives /etc/fonts /etc/matplotlibrc /etc/mime.types /etc/os-release /etc/protocols /etc/services
	/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates/extracted /etc/crypto-policies
	/etc/pki/ca-trust/extracted /etc/pki/tls/cert.pem /etc/pki/tls/certs/ca-bundle.crt /etc/pki/tls/openssl.cnf`)

// stores are package stores, such as Nix's. They are shown whole, as an interpreter's libraries are spread across them.
var stores = []string{"/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"}

var etcFiles = [][2]string{
	{"passwd", "root:x:0:0::/:/bin/false\nuser:x:1000:1000::/home/user:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n"},
	{"group", "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n"},
	{"hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"},
	{"hostname", "sandbox\n"},
	{"nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
}

var (
	devices     = []string{"null", "zero", "full", "random", "urandom", "tty"}
	deviceLinks = [][2]string{
		{"fd", "/proc/self/fd"}, {"stdin", "fd/0"}, {"stdout", "fd/1"}, {"stderr", "fd/2"}, {"ptmx", "pts/ptmx"},
	}
	// hiddenInProc lists the parts of /proc that describe the host, or could change it.
	hiddenInProc = strings.Fields(`acpi asound bus cmdline config.gz driver fs interrupts iomem ioports irq kallsyms kcore
		key-users keys latency_stats modules sched_debug scsi sysrq-trigger timer_list`)
)

// rootFS is the read-only root of an environment's sandboxes.
type rootFS struct {
	environment *boot.Environment
	entries     []entry
	scripts     [][2]string // name and text
	hidden      []entry     // below /proc
}

// entry is a host path, and the place where a sandbox sees it.
type entry struct {
	host, inside string
	isDir        bool
	link         string
}

func within(path, folder string) bool { return strings.HasPrefix(path+"/", folder+"/") }

func inScratch(path string) bool {
	return slices.ContainsFunc(scratchPaths, func(folder string) bool { return within(path, folder) })
}

// inside returns where a sandbox sees one of the interpreter's paths.
func inside(path string) string {
	if inScratch(path) || within(path, tmpLinkPath) || within(path, ourPath) {
		return movedPath + path
	}
	return path
}

func newRootFS(environment *boot.Environment, guestFolder string) (*rootFS, error) {
	r := &rootFS{environment: environment}
	for _, path := range systemPaths {
		r.add(path, filepath.Dir(path) == "/" || filepath.Dir(path) == "/usr")
	}
	for _, store := range stores {
		if within(environment.Executable, store) {
			r.add(store, false)
		}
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
	if !slices.ContainsFunc(r.entries, func(e entry) bool { return within(environment.Executable, e.host) }) {
		return nil, fmt.Errorf("cannot reach the interpreter %s: name another with Environment.Python", environment.Executable)
	}
	r.entries = append(r.entries, entry{host: guestFolder, inside: guestPath, isDir: true})
	r.wrapScripts()
	for _, name := range hiddenInProc {
		if info, err := os.Stat("/proc/" + name); err == nil {
			r.hidden = append(r.hidden, entry{inside: "/proc/" + name, isDir: info.IsDir()})
		}
	}
	return r, nil
}

// add shows a path, if it exists and is not shown already. A link is followed unless keepLink is set.
func (r *rootFS) add(path string, keepLink bool) {
	info, err := os.Stat(path)
	if err != nil || slices.ContainsFunc(r.entries, func(e entry) bool { return within(path, e.host) }) {
		return
	}
	added := entry{host: path, inside: inside(path), isDir: info.IsDir()}
	if keepLink {
		added.link, _ = os.Readlink(path)
	}
	r.entries = slices.DeleteFunc(r.entries, func(e entry) bool { return within(e.host, path) })
	r.entries = append(r.entries, added)
}

// wrapScripts lets packages' commands run on the sandbox's interpreter, whichever one their first line names.
func (r *rootFS) wrapScripts() {
	const maxScripts = 500
	seen := map[string]bool{}
	for _, folder := range r.environment.BinDirs {
		if folder == "/usr/bin" { // mostly not packages' commands, and they do run as they are
			continue
		}
		names, _ := os.ReadDir(folder)
		for _, name := range names {
			path := filepath.Join(folder, name.Name())
			if seen[name.Name()] || !name.Type().IsRegular() || len(r.scripts) == maxScripts || !isPythonScript(path) {
				continue
			}
			seen[name.Name()] = true
			quoted := "'" + strings.ReplaceAll(inside(path), "'", `'\''`) + "'"
			r.scripts = append(r.scripts, [2]string{name.Name(), fmt.Sprintf("#!/bin/sh\nexec %s/bin/python %s \"$@\"\n", layerPath, quoted)})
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

// steps builds the root in a new tmpfs at the path at. The sources are the
// host's own paths for a template, and a template's for a sandbox.
func (r *rootFS) steps(at string, fromHost bool) []step {
	steps := []step{mountTmpfs(at, "mode=755,size=4m")}
	for _, folder := range slices.Concat(scratchPaths, []string{"/proc", "/dev/pts", "/etc", "/var", "/run", scriptsPath, stagingPath, emptyPath}) {
		steps = append(steps, mkdir(at+folder))
	}
	for _, e := range r.entries {
		source, target := e.inside, at+e.inside
		if fromHost {
			source = e.host
		}
		steps = append(steps, mkdir(filepath.Dir(target)))
		switch {
		case e.link != "":
			steps = append(steps, symlink(e.link, target))
			continue
		case e.isDir:
			steps = append(steps, mkdir(target))
		default:
			steps = append(steps, writeFile(target, "", 0o644))
		}
		steps = append(steps, bind(source, target), restrictAll(target, readOnly|unix.MOUNT_ATTR_NODEV))
	}
	for _, name := range devices {
		target := at + "/dev/" + name
		steps = append(steps, writeFile(target, "", 0o644), bind("/dev/"+name, target), restrict(target, readOnly))
	}
	for _, link := range deviceLinks {
		steps = append(steps, symlink(link[1], at+"/dev/"+link[0]))
	}
	for _, file := range etcFiles {
		steps = append(steps, writeFile(at+"/etc/"+file[0], file[1], 0o644))
	}
	for _, script := range r.scripts {
		steps = append(steps, writeFile(at+scriptsPath+"/"+script[0], script[1], 0o755))
	}
	return append(steps, symlink("/tmp", at+tmpLinkPath), symlink("/proc/self/mounts", at+"/etc/mtab"))
}

// layerStep makes the virtual environment that every Python in the sandbox runs in.
func (r *rootFS) layerStep(at string) step {
	siteDirs, plainPaths := []string{}, []string{guestPath}
	for _, folder := range r.environment.SiteDirs {
		siteDirs = append(siteDirs, inside(folder))
	}
	if wheel := r.environment.PipWheel; wheel != "" {
		plainPaths = append(plainPaths, inside(wheel))
	}
	return makeLayer(at+layerPath, layerPath, inside(r.environment.Executable), siteDirs, plainPaths)
}

// variables returns the environment of a template whose libraries may use this many threads.
func (r *rootFS) variables(threads int) map[string]string {
	path := []string{layerPath + "/bin", scriptsPath}
	for _, folder := range r.environment.BinDirs {
		path = append(path, inside(folder))
	}
	variables := map[string]string{
		"PATH": strings.Join(append(path, "/usr/local/bin", "/usr/bin", "/bin"), ":"), "VIRTUAL_ENV": layerPath,
		"HOME": homePath, "USER": "user", "LOGNAME": "user",
	}
	boot.SetCoreCount(variables, threads)
	if base := r.environment.Prefixes[0]; inside(base) != base { // a moved interpreter would look for these at its old path
		variables["LD_LIBRARY_PATH"] = inside(base) + "/lib"
		variables["PYTHONTZPATH"] = inside(base) + "/share/zoneinfo:/usr/share/zoneinfo"
		if _, err := os.Stat(base + "/ssl/cacert.pem"); err == nil {
			variables["SSL_CERT_FILE"] = inside(base) + "/ssl/cacert.pem"
		}
	}
	return r.environment.Variables(variables)
}
