//go:build !amd64

package vm

const emulatedCPU = "cortex-a72"

// clockHint is empty, as an ARM processor tells the rate of its counter.
func clockHint() string { return "" }
