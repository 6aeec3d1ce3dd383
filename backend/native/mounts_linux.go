package native

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
)

// cloneFolder returns a detached mount of a host folder, for a sandbox that runs as user.
func (c *confiner) cloneFolder(ctx context.Context, order forked.Order, mount cellar.Mount, user int) (*os.File, error) {
	attributes := unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	if mount.ReadOnly {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	tree, err := c.askLauncher(ctx, order, mount.Host, attributes)
	if err != nil {
		return nil, err
	}
	if users := c.users; users.Foreign() {
		if err := c.mapOwner(ctx, tree, mount, users.First+user); err != nil {
			return nil, errors.Join(err, tree.Close())
		}
	}
	return tree, nil
}

// CloneReadOnly implements [forked.ReadOnlyCloner].
func (c *confiner) CloneReadOnly(ctx context.Context, order forked.Order, folder string) (*os.File, error) {
	return c.askLauncher(ctx, order, folder, readOnly|unix.MOUNT_ATTR_NODEV)
}

// askLauncher gives each request a socket of its own for the answer, so one that stalls holds up no other.
func (c *confiner) askLauncher(ctx context.Context, order forked.Order, path string, attributes int) (*os.File, error) {
	request, err := json.Marshal([]any{path, attributes})
	if err != nil {
		return nil, err
	}
	answers, theirs, err := forked.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answers.Close() }()
	limit := c.backend.ForkTimeout / 2 // so that the template is not taken for the one that stalls
	_ = order.Launcher.SetWriteDeadline(time.Now().Add(limit))
	_ = answers.SetReadDeadline(time.Now().Add(limit))
	defer context.AfterFunc(ctx, func() { _ = answers.Close() })()
	reply, control := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
	var n, size int
	_, _, err = order.Launcher.WriteMsgUnix(request, forked.Rights(theirs), nil)
	if _ = theirs.Close(); err == nil {
		n, size, _, _, err = answers.ReadMsgUnix(reply, control)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("cannot mount %s: it did not answer within %v; check its file system", path, limit)
	} else if err != nil || n == 0 {
		return nil, order.Retry("the launcher did not answer for " + path)
	}
	if messages, err := unix.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		if fds, err := unix.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), path), nil
		}
	}
	return nil, fmt.Errorf("%w: cannot mount %s: %s; check that this user can reach it", cellar.ErrInvalid, path, reply[:n])
}

// mapOwner maps the folder's owner to the sandbox's user, so that the
// sandbox can do there what the owner can, and what it writes is the owner's.
func (c *confiner) mapOwner(ctx context.Context, tree *os.File, mount cellar.Mount, hostID int) error {
	var info unix.Stat_t
	if err := unix.Fstat(int(tree.Fd()), &info); err != nil {
		return err
	}
	// The map is given as a user namespace, and only a process can make one.
	holder := exec.CommandContext(ctx, c.key.Environment.Executable, "-I", "-S", "-c", "input()")
	holder.Env, holder.Dir = []string{}, "/"
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(info.Uid), HostID: hostID, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(info.Gid), HostID: hostID, Size: 1}},
	}
	if _, err := holder.StdinPipe(); err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return fmt.Errorf("cannot mount %s: %w", mount.Host, err)
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
	_ = holder.Process.Kill()
	_ = holder.Wait()
	if err == nil {
		defer func() { _ = namespace.Close() }()
		mapping := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())}
		if err = unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, mapping); err != nil {
			err = unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH, mapping) // a mount below it may not support id maps, so map the top one alone
		}
	}
	needed := uint32(unix.S_IROTH)
	if !mount.ReadOnly {
		needed |= unix.S_IWOTH
	}
	if err != nil && info.Mode&needed != needed {
		return fmt.Errorf("%w: cannot lend %s to the sandbox's user (an id-mapped mount: %w): open it to all users, put it on ext4, xfs or btrfs, or run Cellar as its owner rather than root",
			cellar.ErrUnsupported, mount.Host, err)
	}
	return nil
}
