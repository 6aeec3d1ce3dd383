package landlock

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Access is a set of rights to a file, or to all that is below a folder.
type Access uint64

const (
	// Read includes listing folders and running programs.
	Read Access = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_EXECUTE
	// Use is for devices and /proc, where nothing is made or removed.
	Use Access = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	// Write is everything that has nothing to do with devices.
	Write = ^Access(unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV)

	// The kernel refuses a rule that gives any other right to a file.
	ofFiles = Use&^unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

// added holds what each version can refuse beyond the one before.
var added = map[int]unix.LandlockRulesetAttr{
	1:  {Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER - 1},
	2:  {Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER},
	3:  {Handled_access_fs: unix.LANDLOCK_ACCESS_FS_TRUNCATE},
	4:  {Handled_access_net: tcp},
	5:  {Handled_access_fs: unix.LANDLOCK_ACCESS_FS_IOCTL_DEV},
	6:  {Scoped: unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET},
	9:  {Handled_access_fs: unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX},
	10: {Handled_access_net: unix.LANDLOCK_ACCESS_NET_BIND_UDP | unix.LANDLOCK_ACCESS_NET_CONNECT_SEND_UDP},
}

const tcp = unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP

// ABI returns the kernel's version of Landlock. The error is a [unix.Errno].
func ABI() (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, errno
	}
	return int(version), nil
}

// Rule grants access to what a path leads to now, whatever its name is later.
type Rule struct {
	Path   string
	Access Access
}

// Policy is what a confined process may do.
type Policy struct {
	// ABI is the version to use, which may be below the kernel's.
	ABI   int
	Rules []Rule
	TCP   bool
}

// Ruleset returns a descriptor for landlock_restrict_self.
func (p Policy) Ruleset() (*os.File, error) {
	var handled unix.LandlockRulesetAttr
	for version, more := range added {
		if version <= p.ABI {
			handled.Handled_access_fs |= more.Handled_access_fs
			handled.Handled_access_net |= more.Handled_access_net
			handled.Scoped |= more.Scoped
		}
	}
	if p.TCP {
		handled.Handled_access_net &^= tcp
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return nil, fmt.Errorf("cannot make a Landlock ruleset: %w", errno)
	}
	for _, rule := range p.Rules {
		if err := add(fd, rule.Path, rule.Access&Access(handled.Handled_access_fs)); err != nil {
			_ = unix.Close(int(fd))
			return nil, fmt.Errorf("cannot give a sandbox %s: %w", rule.Path, err)
		}
	}
	return os.NewFile(fd, "ruleset"), nil
}

func add(ruleset uintptr, path string, access Access) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC|unix.O_DIRECTORY, 0)
	if err == unix.ENOTDIR {
		fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		access &= ofFiles
	}
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	rule := unix.LandlockPathBeneathAttr{Allowed_access: uint64(access), Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
