package seccomp

import "golang.org/x/sys/unix"

// The calls that user code may make with any arguments.
const (
	fileCalls = `
		read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek
		open openat openat2 creat close close_range dup dup2 dup3 fcntl flock pipe pipe2
		sendfile splice tee copy_file_range readahead fadvise64 fallocate truncate ftruncate
		fsync fdatasync sync syncfs sync_file_range
		stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2
		getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir mknod mknodat
		rename renameat renameat2 link linkat unlink unlinkat symlink symlinkat readlink readlinkat
		chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat umask
		utime utimes futimesat utimensat file_getattr file_setattr
		setxattr lsetxattr fsetxattr setxattrat getxattr lgetxattr fgetxattr getxattrat
		listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat
		io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents`

	memoryCalls = `
		brk mmap munmap mremap mprotect msync mincore madvise mseal memfd_create membarrier
		mlock mlock2 munlock mlockall munlockall pkey_alloc pkey_free pkey_mprotect map_shadow_stack
		mbind get_mempolicy set_mempolicy set_mempolicy_home_node`

	processCalls = `
		fork vfork execve execveat exit exit_group wait4 waitid pidfd_open
		getpid getppid gettid getpgid getpgrp getsid setpgid setsid
		getuid geteuid getresuid getgid getegid getresgid getgroups capget
		prctl arch_prctl set_tid_address set_robust_list get_robust_list rseq rseq_slice_yield
		futex futex_waitv futex_wake futex_wait futex_requeue
		getrlimit setrlimit getrusage getpriority ioprio_get getcpu uname sysinfo getrandom
		sched_yield sched_getaffinity sched_getattr sched_getparam sched_getscheduler
		sched_get_priority_max sched_get_priority_min sched_rr_get_interval
		seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self`

	// Programs drop privileges with these, as GNU make does through posix_spawn. With no
	// capabilities, a process can only choose among the ids it already has.
	resetIDCalls = `setuid setgid setreuid setregid setresuid setresgid`

	// The kernel makes these on a process's behalf while the host traces it.
	probeCalls = `uprobe uretprobe`

	signalCalls = `
		kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo
		rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend
		sigaltstack signalfd signalfd4 pause restart_syscall`

	timeCalls = `
		time times gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep
		alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun
		timer_delete timerfd_create timerfd_settime timerfd_gettime`

	eventCalls = `
		poll ppoll select pselect6 eventfd eventfd2
		epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
		inotify_init inotify_init1 inotify_add_watch inotify_rm_watch`

	socketCalls = `
		bind listen accept accept4 connect shutdown getsockname getpeername getsockopt
		sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg`

	ipcCalls = `
		shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
		mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`
)

// buildCalls are what a template and its fresh child need besides. Listing clone lifts the check
// on its namespace flags.
const buildCalls = `
	clone unshare setns mount umount2 pivot_root open_tree move_mount mount_setattr sethostname
	capset setfsuid setfsgid setgroups`

const (
	namespaceFlags = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET

	supervisorPID    = 1
	ioprioWhoProcess = 1
	socketTypeMask   = 0xf      // without SOCK_CLOEXEC and SOCK_NONBLOCK
	tmpfileFlag      = 0x400000 // O_TMPFILE without the O_DIRECTORY that it includes
	personalityLinux = 0
	personalityQuery = 0xffffffff
)

func sandboxPolicy() policy {
	p := policy{rules: map[string]*rule{}, unlisted: refuse}
	for _, calls := range []string{
		fileCalls, memoryCalls, processCalls, resetIDCalls, probeCalls,
		signalCalls, timeCalls, eventCalls, socketCalls, ipcCalls,
	} {
		p.set(allow, calls)
	}

	// A filter cannot read clone3's flags. ENOSYS makes libc use clone.
	p.set(unknown, "clone3")
	p.set(when(arg(0).lacks(namespaceFlags), allow, refuse), "clone")
	p.set(when(arg(0).is(personalityLinux, personalityQuery), allow, refuse), "personality")
	// The first two type into a terminal; the third loads a line discipline's module.
	p.set(when(arg(1).is(unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD), refuse, allow), "ioctl")

	limitSockets(p)
	shieldSupervisor(p)
	return p
}

// limitSockets keeps user code away from rare protocols, whose modules load on first use.
func limitSockets(p policy) {
	noFamily, noProtocol := fail(unix.EAFNOSUPPORT), fail(unix.EPROTONOSUPPORT)
	// The type counts too: protocol 0 means SCTP with SOCK_SEQPACKET.
	internet := when(arg(1).maskedIs(socketTypeMask, unix.SOCK_STREAM, unix.SOCK_DGRAM),
		when(arg(2).is(0, unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6), allow, noProtocol),
		noProtocol)
	netlink := when(arg(2).is(unix.NETLINK_ROUTE), allow, noFamily)
	p.set(when(arg(0).is(unix.AF_UNIX), allow,
		when(arg(0).is(unix.AF_INET, unix.AF_INET6), internet,
			when(arg(0).is(unix.AF_NETLINK), netlink, noFamily))), "socket")
	p.set(when(arg(0).is(unix.AF_UNIX), allow, noFamily), "socketpair")
	// TCP_ULP layers another protocol, such as the kernel's TLS, on a TCP socket.
	p.set(when(arg(1).is(unix.IPPROTO_TCP),
		when(arg(2).is(unix.TCP_ULP), fail(unix.ENOPROTOOPT), allow), allow), "setsockopt")
}

// shieldSupervisor stops user code from starving the supervisor, which the kernel would let it do
// as they share a uid. Threads are named by id in these calls, so other ids must stay allowed.
func shieldSupervisor(p policy) {
	onlyReads := when(arg(2).is(0), when(argHigh(2).is(0), allow, refuse), refuse)
	p.set(when(arg(0).is(0), allow, onlyReads), "prlimit64")

	notSupervisor := func(pid word) *rule { return when(pid.is(supervisorPID), refuse, allow) }
	p.set(notSupervisor(arg(0)), "sched_setaffinity sched_setattr sched_setparam sched_setscheduler")
	p.set(when(arg(0).is(unix.PRIO_PROCESS), notSupervisor(arg(1)), refuse), "setpriority")
	p.set(when(arg(0).is(ioprioWhoProcess), notSupervisor(arg(1)), refuse), "ioprio_set")
}

// tracedPolicy adds the ptrace requests with which a supervisor copies its kernels. None writes to
// memory or to a debug register.
func tracedPolicy() policy {
	p := sandboxPolicy()
	const getRegisters, setRegisters = 12, 13 // amd64's alone
	p.set(when(arg(0).is(
		unix.PTRACE_SEIZE, unix.PTRACE_INTERRUPT, unix.PTRACE_CONT, unix.PTRACE_SYSCALL, unix.PTRACE_DETACH,
		getRegisters, setRegisters, unix.PTRACE_GETREGSET, unix.PTRACE_SETREGSET,
		unix.PTRACE_GETSIGMASK, unix.PTRACE_SETSIGMASK, unix.PTRACE_GET_RSEQ_CONFIGURATION,
	), allow, refuse), "ptrace")
	return p
}

func templatePolicy() policy {
	p := tracedPolicy()
	p.set(allow, buildCalls)
	return p
}

// noSetIDPolicy leaves out mkdir, as the kernel drops both bits from its mode.
func noSetIDPolicy() policy {
	plain := func(mode word) *rule { return when(mode.lacks(unix.S_ISUID|unix.S_ISGID), allow, refuse) }
	// Unless a file is being made, the mode is whatever the register held.
	opening := func(flags, mode word) *rule { return when(flags.lacks(unix.O_CREAT|tmpfileFlag), allow, plain(mode)) }

	p := policy{rules: map[string]*rule{}, unlisted: allow}
	p.set(plain(arg(1)), "chmod fchmod creat mknod")
	p.set(plain(arg(2)), "fchmodat fchmodat2 mknodat")
	p.set(opening(arg(1), arg(2)), "open")
	p.set(opening(arg(2), arg(3)), "openat")
	// Its mode is behind a pointer.
	p.set(unknown, "openat2")
	return p
}
