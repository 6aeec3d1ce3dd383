//go:build !unix

package boot

// CheckOpenFiles has nothing to check here.
func CheckOpenFiles() error { return nil }
