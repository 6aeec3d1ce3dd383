//go:build !unix

package vm

import (
	"errors"
	"net"
	"os"
)

// findQEMU refuses such a system before these are called.

func socketPair() (*net.UnixConn, *os.File, error) { return nil, nil, errors.ErrUnsupported }

func rights(*os.File) []byte { return nil }
