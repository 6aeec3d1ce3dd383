package snapshots

import (
	"os"
	"syscall"
)

// links counts a file's names. It is 0 if that is not known.
func links(path string) uint64 {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer func() { _ = file.Close() }()
	var info syscall.ByHandleFileInformation
	if syscall.GetFileInformationByHandle(syscall.Handle(file.Fd()), &info) != nil {
		return 0
	}
	return uint64(info.NumberOfLinks)
}

// syncFolder does nothing, as Windows cannot flush a folder.
func syncFolder(string) error { return nil }
