package seccomp

import "runtime"

// Sandbox returns the allowlist for user code.
func Sandbox() []byte { return native(sandboxPolicy()) }

// Traced returns Sandbox's allowlist plus a part of ptrace. The guest must first have locked that
// call with a key that only its supervisor holds, which it can do on amd64.
func Traced() []byte { return native(tracedPolicy()) }

// Template returns Traced's allowlist plus the calls that build a sandbox. Sandbox or Traced is
// stacked on it before user code runs.
func Template() []byte { return native(templatePolicy()) }

// NoSetID returns a filter that refuses to give a file the setuid or setgid bit. It is stacked on
// Sandbox when a host folder is writable, as the host's own mount would honour those bits.
func NoSetID() []byte { return native(noSetIDPolicy()) }

// Unconnected returns a filter for a program that is given all its connections, and has no business in other processes.
func Unconnected() []byte {
	p := policy{rules: map[string]*rule{}, unlisted: allow}
	p.set(refuse, "socket connect bind io_uring_setup ptrace process_vm_readv process_vm_writev pidfd_getfd")
	return native(p)
}

func native(p policy) []byte {
	arch, ok := architectures[runtime.GOARCH]
	if !ok {
		return nil
	}
	return compile(p, arch)
}
