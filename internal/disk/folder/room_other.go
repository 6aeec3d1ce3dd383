//go:build !linux && !darwin

package folder

// Room is unknown here.
func Room(string) int64 { return Unmeasurable }
