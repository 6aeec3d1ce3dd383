// Package lock takes locks that other processes see, and that end with this one.
package lock

import "os"

// Try takes the file's lock without waiting. It lasts until the file is closed.
func Try(file *os.File) (taken bool, err error) { return try(file) }
