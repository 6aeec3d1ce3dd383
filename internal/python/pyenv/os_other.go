//go:build !unix

package pyenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
)

func killAsGroup(*exec.Cmd) {}

func tryLock(*os.File) (bool, error) {
	return false, errors.New("packages are built only on Linux and macOS; use a container back end or WSL")
}

func fileIdentity(info fs.FileInfo) string {
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}
