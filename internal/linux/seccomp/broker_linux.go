package seccomp

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// The policies of the landlock back end, whose sandboxes share every namespace with the host.

var (
	ask = &rule{verdict: unix.SECCOMP_RET_USER_NOTIF}
	// pretend returns 0 and does nothing.
	pretend = fail(0)
)

const (
	pathCalls = `
		open openat creat stat lstat statfs access faccessat faccessat2 readlink readlinkat getcwd chdir execve
		mkdir mkdirat rmdir mknod mknodat rename renameat renameat2 link linkat unlink unlinkat symlink symlinkat
		truncate chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
		inotify_init inotify_init1 inotify_add_watch`
	addressCalls = `socket bind listen connect getsockname getpeername uname`
	familyCalls  = `clone fork vfork kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo`

	attributeCalls = `
		setxattr lsetxattr fsetxattr setxattrat getxattr lgetxattr fgetxattr getxattrat
		listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat`

	terminalIoctls = 'T' << 8
)

// brokeredPolicy is stacked on the sandbox's allowlist. Of the calls on that, it hands to the broker,
// or refuses, each that can name a file, a socket or a process and that Landlock's ABI 2 leaves open.
func brokeredPolicy() policy {
	p := policy{rules: map[string]*rule{}, unlisted: allow}
	brokerFiles(p)
	brokerSockets(p)
	brokerProcesses(p)
	return p
}

func brokerFiles(p policy) {
	p.set(ask, pathCalls)
	// With this flag they are libc's fstat, which is too common for the broker. So attributes are no secret.
	p.set(when(arg(3).lacks(unix.AT_EMPTY_PATH), ask, allow), "newfstatat")
	p.set(when(arg(2).lacks(unix.AT_EMPTY_PATH), ask, allow), "statx")
	// Landlock does not see these, and programs have a way to do without them.
	p.set(unknown, "openat2 file_getattr file_setattr")
	p.set(fail(unix.EOPNOTSUPP), attributeCalls)
	// A file system's own requests can change a file that is open for reading.
	p.set(when(arg(1).maskedIs(0xff00, terminalIoctls), allow,
		when(arg(1).is(unix.SIOCATMARK), allow, fail(unix.ENOTTY))), "ioctl")
	// The other modes can take room beyond the limit on a file's size.
	p.set(when(arg(1).is(0, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE), allow, fail(unix.EOPNOTSUPP)), "fallocate")
	// A lease holds up a file's other users, and a descriptor's owner gets its signals.
	p.set(when(arg(1).is(unix.F_SETLEASE, unix.F_SETOWN_EX), refuse, when(arg(1).is(unix.F_SETOWN), ask, allow)), "fcntl")
}

func brokerSockets(p policy) {
	p.set(ask, addressCalls)
	// A datagram socket can send to any address, and with MSG_FASTOPEN a stream can too.
	p.set(when(arg(1).maskedIs(socketTypeMask, unix.SOCK_STREAM, unix.SOCK_SEQPACKET), allow, ask), "socketpair")
	noFastOpen := func(flags word) *rule { return when(flags.lacks(unix.MSG_FASTOPEN), allow, fail(unix.EOPNOTSUPP)) }
	p.set(noFastOpen(arg(3)), "sendto sendmmsg")
	p.set(noFastOpen(arg(2)), "sendmsg")

	// No option may share a port with the host, or steer packets off loopback.
	level, option, noOption := arg(1), arg(2), fail(unix.ENOPROTOOPT)
	general := when(option.is(unix.SO_REUSEADDR, unix.SO_REUSEPORT), pretend,
		when(option.is(unix.SO_BINDTODEVICE, unix.SO_BINDTOIFINDEX), refuse, allow))
	p.set(when(level.is(unix.SOL_SOCKET), general,
		when(level.is(unix.IPPROTO_TCP), allow,
			when(level.is(unix.IPPROTO_IP), when(option.is(unix.IP_TOS, unix.IP_TTL), allow, noOption),
				when(level.is(unix.IPPROTO_IPV6), when(option.is(unix.IPV6_V6ONLY, unix.IPV6_TCLASS), allow, noOption), noOption)))), "setsockopt")
}

func brokerProcesses(p policy) {
	p.set(ask, familyCalls)
	unlessItself := func(pid word) *rule { return when(pid.is(0), allow, ask) }
	p.set(unlessItself(arg(0)), "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler")
	p.set(unlessItself(arg(1)), "setpriority ioprio_set")
	p.set(when(arg(0).is(uint32(unix.SIGCHLD)), ask, allow), "rt_sigaction")
	// Their keys and names are the whole machine's.
	p.set(unknown, ipcCalls)
	// The broker could not read such a process's arguments.
	p.set(when(arg(0).is(unix.PR_SET_DUMPABLE), pretend, allow), "prctl")
	// Once the broker had died, a listener of the code's own could let every call through.
	p.set(when(arg(1).lacks(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER), allow, refuse), "seccomp")
}

// brokerPolicy is for a template and its brokers, which change their user, trace their callers and set their limits.
func brokerPolicy() policy {
	p := sandboxPolicy()
	p.set(allow, "capset setgroups ptrace prlimit64")
	return p
}

// Broker returns the allowlist for a template of the landlock back end, and for its brokers.
func Broker() []byte { return native(brokerPolicy()) }

// Brokered returns the filter that hands a sandbox's calls to its broker. It is stacked on the sandbox's allowlist.
func Brokered() []byte { return native(brokeredPolicy()) }

// Numbers returns this architecture's system calls by name.
func Numbers() map[string]int {
	found := map[string]int{}
	for _, call := range numbers {
		if n := call.number[architectures[runtime.GOARCH].column]; n != absent {
			found[call.name] = int(n)
		}
	}
	return found
}
