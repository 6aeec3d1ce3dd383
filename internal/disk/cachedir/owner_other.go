//go:build !unix

package cachedir

// On Windows the cache and temporary folders are both inside the user's own profile.

func oursToCreate(string) bool   { return true }
func checkPrivate(string) error  { return nil }
func checkWritable(string) error { return nil }
