package forked

import (
	"os"
	"path/filepath"
	"sync"
)

// CPUPath is the only part of /sys that a sandbox has.
const CPUPath = "/sys/devices/system/cpu"

// SysFolders are empty. psutil fails where they are missing.
var SysFolders = []string{"/sys/block", "/sys/class/power_supply", CPUPath}

// SysFiles returns the path and the text of the files by which lscpu, joblib and psutil count cores.
// They are copies, since the host's folder also has live counters that would tell of other work.
var SysFiles = sync.OnceValue(func() (files [][2]string) {
	for _, pattern := range []string{"kernel_max", "online", "possible", "present", "cpu[0-9]*/topology/*_siblings"} {
		paths, _ := filepath.Glob(CPUPath + "/" + pattern)
		for _, path := range paths {
			if text, err := os.ReadFile(path); err == nil {
				files = append(files, [2]string{path, string(text)})
			}
		}
	}
	return files
})
