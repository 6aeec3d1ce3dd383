package native

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/guest/boot"
)

// Places inside a sandbox.
const (
	stagingPath = forked.OurPath + "/staging"
	emptyPath   = forked.OurPath + "/empty" // covers the folders of hiddenInProc
	movedPath   = forked.OurPath + "/host"  // for host paths that a writable place would hide
	sandboxUser = 1000
)

// hiddenInProc lists the parts of /proc that describe the host, or could change it.
var hiddenInProc = strings.Fields(`acpi asound bus cmdline config.gz driver fs interrupts iomem ioports irq kallsyms kcore
		key-users keys latency_stats modules sched_debug scsi sysrq-trigger timer_list`)

// rootFS is the read-only root of an environment's sandboxes, as mounts.
type rootFS struct {
	*forked.Root
	hidden []forked.Entry // below /proc
}

// inside returns where a sandbox sees one of the interpreter's paths.
func inside(path string) string {
	if forked.InScratch(path) || forked.Within(path, forked.TmpLinkPath) || forked.Within(path, forked.OurPath) {
		return movedPath + path
	}
	return path
}

func newRootFS(environment *boot.Environment, guestFolder string) (*rootFS, error) {
	root, err := forked.NewRoot(environment, guestFolder, inside)
	if err != nil {
		return nil, err
	}
	r := &rootFS{Root: root}
	for _, name := range hiddenInProc {
		if info, err := os.Stat("/proc/" + name); err == nil {
			r.hidden = append(r.hidden, forked.Entry{Inside: "/proc/" + name, IsDir: info.IsDir()})
		}
	}
	return r, nil
}

// steps builds the root in a new tmpfs at the path at. The sources are the
// host's own paths for a template, and a template's for a sandbox.
func (r *rootFS) steps(at string, fromHost bool, mounts []cellar.Mount) []step {
	steps := []step{mountTmpfs(at, "mode=755,size=256m")} // it is read-only once built, and each file takes a page
	for _, folder := range slices.Concat(forked.ScratchPaths, forked.SysFolders, []string{"/proc", "/dev/pts", "/etc", "/var", "/run", forked.ScriptsPath, stagingPath, emptyPath}) {
		steps = append(steps, mkdir(at+folder))
	}
	for _, e := range r.Entries {
		source, target := e.Inside, at+e.Inside
		if fromHost {
			source = e.Host
		}
		steps = append(steps, mkdir(filepath.Dir(target)))
		switch {
		case e.Link != "":
			steps = append(steps, symlink(e.Link, target))
			continue
		case e.IsDir:
			steps = append(steps, mkdir(target))
		default:
			steps = append(steps, writeFile(target, "", 0o644))
		}
		steps = append(steps, bind(source, target), restrictAll(target, readOnly|unix.MOUNT_ATTR_NODEV))
	}
	for _, name := range forked.Devices {
		target := at + "/dev/" + name
		steps = append(steps, writeFile(target, "", 0o644), bind("/dev/"+name, target), restrict(target, readOnly))
	}
	for _, link := range forked.Links {
		steps = append(steps, symlink(link[1], at+link[0]))
	}
	for _, file := range forked.EtcFiles(sandboxUser, sandboxUser) {
		steps = append(steps, writeFile(at+"/etc/"+file[0], file[1], 0o644))
	}
	for _, script := range r.Scripts {
		steps = append(steps, writeFile(at+forked.ScriptsPath+"/"+script[0], script[1], 0o755))
	}
	if fromHost {
		for _, file := range forked.SysFiles() {
			steps = append(steps, mkdir(at+filepath.Dir(file[0])), writeFile(at+file[0], file[1], 0o444))
		}
	} else {
		steps = append(steps, bind(forked.CPUPath, at+forked.CPUPath))
	}
	if !r.UsesDataPath(mounts) {
		steps = append(steps, mkdir(at+filepath.Dir(boot.DataPath)), symlink(forked.WorkspacePath, at+boot.DataPath))
	}
	return append(steps, symlink("pts/ptmx", at+"/dev/ptmx"))
}
