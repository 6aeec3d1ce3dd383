package cellar

import "time"

// Gauge is a [Backend] whose sandboxes take this machine's memory. A [Budget] goes by it.
type Gauge interface {
	// Memory is called up to a hundred times a second.
	Memory() MemoryReading
	// CapMemory holds a tenant's sandboxes together to so many bytes, if the back end can.
	// Code that is killed for it gets [Result.ServerFull], and a sandbox [ErrServerFull].
	CapMemory(tenant string, bytes int64)
}

// MemoryReading is the state of the memory that this process shares with its sandboxes, in bytes.
type MemoryReading struct {
	Size, Available int64
	// Tenants has what each one's sandboxes hold. If it is nil, the manager asks each sandbox.
	Tenants map[string]int64
}

// Meter is an [Instance] that the host can measure without asking it, also once it has ended.
type Meter interface {
	// MemoryHeld returns the bytes in use, with the files that are kept in memory, or 0 if that is unknown.
	MemoryHeld() int64
	// CPUTime returns the total of all the sandbox's processes, or 0 if that is unknown.
	CPUTime() time.Duration
}
