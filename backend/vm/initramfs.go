package vm

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"path"
	"strings"
)

//go:embed init.py
var initCode string

// What the first program says on the console if it cannot go on.
const noPython = "cellar: no Python started"

// initramfs returns what a kernel starts from: its drivers, and a program that loads them, enters the disk and runs
// init.py on the first of the pythons that exists.
func initramfs(k kernel, pythons, variables []string) ([]byte, error) {
	const (
		currentFolder  = ^uint64(99) // AT_FDCWD
		firstFree      = 3           // the console has the descriptors before it
		compressed     = 4           // MODULE_INIT_COMPRESSED_FILE
		readOnly, move = 1, 8192     // MS_RDONLY and MS_MOVE
	)
	var archive cpio
	var start program
	archive.add("dev", 0o040755, nil)
	archive.add("dev/console", 0o020600, nil)
	archive.add("root", 0o040755, nil)
	for i, module := range k.Modules {
		content, err := os.ReadFile(module)
		if err != nil {
			return nil, fmt.Errorf("cannot read the kernel's module: %w", err)
		}
		name, flags := fmt.Sprint("module", i), uint64(compressed)
		if path.Ext(module) == ".ko" {
			flags = 0
		}
		archive.add(name, 0o100600, content)
		start.call("openat", currentFolder, start.text(name), 0)
		start.call("finit_module", firstFree, start.text(""), flags)
		start.call("close", firstFree)
	}
	start.call("mount", start.text("dev"), start.text("/dev"), start.text("devtmpfs"), 0, 0)
	start.call("mount", start.text("/dev/vda"), start.text("/root"), start.text("ext4"), readOnly, 0)
	start.call("mount", start.text("/dev"), start.text("/root/dev"), 0, move, 0)
	start.call("chdir", start.text("/root"))
	start.call("mount", start.text("."), start.text("/"), 0, move, 0)
	start.call("chroot", start.text("."))
	code, environment := start.text(initCode), start.list(start.texts(variables...)...)
	for _, python := range pythons {
		arguments := append(start.texts(python, "-I", "-S", "-c"), code)
		start.call("execve", arguments[0], start.list(arguments...), environment)
	}
	start.call("write", 2, start.text(noPython+"\n"), uint64(len(noPython)+1))
	start.call("ioctl", 2, 0x5409, 1)                      // tcdrain, so that the host hears it
	start.call("reboot", 0xfee1dead, 672274793, 0x1234567) // at which QEMU ends
	archive.add("init", 0o100700, start.link())
	archive.add("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

// pythonPaths lists where an image with these variables may have its interpreter.
func pythonPaths(python string, variables []string) (paths []string) {
	if strings.Contains(python, "/") {
		return []string{python}
	}
	folders := "/usr/local/bin:/usr/bin:/bin"
	for _, variable := range variables {
		if value, found := strings.CutPrefix(variable, "PATH="); found {
			folders = value
		}
	}
	for folder := range strings.SplitSeq(folders, ":") {
		paths = append(paths, path.Join("/", folder, python))
	}
	return paths
}

// cpio is an archive in the "newc" format. Its only device is the console, 5:1.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode int, content []byte) {
	c.WriteString("070701")
	// The inode, mode, owner, group, links, time, size, two devices, the name's size and a checksum.
	for _, field := range []int{c.Len(), mode, 0, 0, 1, 0, len(content), 0, 0, 5, 1, len(name) + 1, 0} {
		_, _ = fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
