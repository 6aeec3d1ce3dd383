package native

import (
	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/forked"
)

// Each function here makes one kind of step, which the guest's native/steps.py carries out.

type step = forked.Step

var newStep = forked.NewStep

// Namespaces.

func unshare(flags int) step           { return newStep("call", "unshare", flags) }
func setHostname(name string) step     { return newStep("call", "sethostname", name, len(name)) }
func startLoopback() step              { return newStep("loopback") }
func ownUserNamespace(inside int) step { return newStep("own_user_namespace", inside) }

// Files and mounts.

func mkdir(path string) step                      { return newStep("mkdir", path) }
func writeFile(path, text string, mode int) step  { return newStep("write", path, text, mode) }
func symlink(target, path string) step            { return newStep("symlink", target, path) }
func attachTree(descriptor int, path string) step { return newStep("attach", descriptor, path) }
func pivot(root string) step                      { return newStep("pivot", root) }
func holdProc(path string) step                   { return newStep("hold_proc", path) }
func restrict(path string, attributes int) step   { return newStep("restrict", path, attributes, false) }
func restrictAll(top string, attributes int) step { return newStep("restrict", top, attributes, true) }

func mount(source, target, fsType string, flags int, options string) step {
	return newStep("call", "mount", source, target, fsType, flags, options)
}

func mountTmpfs(target, options string) step {
	return mount("tmpfs", target, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

func mountProc(root string) step {
	return mount("proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

func bind(source, target string) step { return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "") }

// Privileges.

func become(user int) step   { return newStep("become", user) }
func dropGroups() step       { return newStep("drop_groups") }
func dropCapabilities() step { return newStep("drop_capabilities") }
