"""A machine's first process, and its only one that is root. It sets the machine up, and obeys the control port.

The host sends a line of JSON after the boot, and again in each copy of the saved machine. The answer is a line too.
"""

import ctypes
import fcntl
import json
import os
import signal
import struct
import sys
import time

USER = 1000
SCRATCH = "/.cellar"
GROUP = "/sys/fs/cgroup/sandbox"
PLACES = ("/workspace", "/home/user", "/opt/cellar", "/tmp", "/dev/shm")
NOSUID, NODEV, REMOUNT, BIND = 2, 4, 32, 4096
NEW_MOUNTS, NEW_PIDS = 0x20000, 0x20000000
RNDADDENTROPY, RNDRESEEDCRNG, SIOCSIFFLAGS, PR_SET_NO_NEW_PRIVS = 0x40085203, 0x5207, 0x8914, 38
libc = ctypes.CDLL(None, use_errno=True)


def check(outcome: int, what: str) -> int:
    if outcome < 0:
        raise OSError(f"cannot {what}: {os.strerror(ctypes.get_errno())}")
    return outcome


def mount(source: str, target: str, kind: str, flags: int = NOSUID | NODEV, options: str = "") -> None:
    arguments = (source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode())
    check(libc.mount(*arguments), f"mount {target}")


def read(path: str) -> str:
    with open(path) as file:
        return file.read().strip()


def write(path: str, value: object) -> None:
    with open(path, "w") as file:
        file.write(str(value))


def open_port(name: str) -> int:
    ports = "/sys/class/virtio-ports"
    while True:  # ports and their names come a moment after the driver, and the host has a deadline
        for port in os.listdir(ports):
            if os.path.exists(f"{ports}/{port}/name") and read(f"{ports}/{port}/name") == name:
                return os.open(f"/dev/{port}", os.O_RDWR)
        time.sleep(0.01)


def share(place: str) -> None:
    """All writable places are on one tmpfs, whose size is the disk limit."""
    folder = f"{SCRATCH}/{place.replace('/', '-')}"
    os.mkdir(folder)
    os.chown(folder, USER, USER)
    mount(folder, place, "", BIND)


def set_up() -> None:
    for folder in ("/dev/pts", "/dev/shm"):
        os.mkdir(folder)
    mount("devpts", "/dev/pts", "devpts", NOSUID, "ptmxmode=666")
    os.symlink("/proc/self/fd", "/dev/fd")
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{fd}", f"/dev/{name}")
    mount("scratch", SCRATCH, "tmpfs", options="mode=700")
    for place in PLACES:
        share(place)
    mount("cgroup2", os.path.dirname(GROUP), "cgroup2")
    write(f"{os.path.dirname(GROUP)}/cgroup.subtree_control", "+memory +pids +cpu")
    os.mkdir(GROUP)
    write("/proc/sys/kernel/hostname", "sandbox")
    # Code has no use for these ways into the kernel.
    for setting, value in (
        ("user/max_user_namespaces", 0),
        ("kernel/modules_disabled", 1),
        ("kernel/unprivileged_bpf_disabled", 1),
        ("kernel/dmesg_restrict", 1),
    ):
        if os.path.exists(f"/proc/sys/{setting}"):
            write(f"/proc/sys/{setting}", value)
    control = check(libc.socket(2, 2, 0), "make a socket")  # AF_INET and SOCK_DGRAM
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))
    os.close(control)


def start(command: list[str]) -> None:
    """Runs the guest as an ordinary user, and as PID 1 of a namespace that has no thread of the kernel's."""
    port = open_port("guest")
    check(libc.unshare(NEW_PIDS), "make a PID namespace")
    if os.fork():
        os.close(port)
        return
    try:
        write(f"{GROUP}/cgroup.procs", 0)
        check(libc.unshare(NEW_MOUNTS), "make a mount namespace")
        mount("proc", "/proc", "proc")
        os.dup2(port, 0)
        os.dup2(port, 1)
        os.setsid()
        os.setgroups([])
        os.setgid(USER)
        os.setuid(USER)
        check(libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "give up privileges")
        os.execv(sys.executable, [sys.executable, *command])
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def wake(nanoseconds: int, entropy: bytes) -> None:
    """Makes a copy of the saved machine differ from the others."""
    time.clock_settime_ns(time.CLOCK_REALTIME, nanoseconds)
    with open("/dev/urandom", "wb") as pool:
        fcntl.ioctl(pool, RNDADDENTROPY, struct.pack("ii", 8 * len(entropy), len(entropy)) + entropy)
        fcntl.ioctl(pool, RNDRESEEDCRNG)


def limit(memory: int, disk: int, processes: int, cpus: float, writable: str = "") -> None:
    """What the saved machine already uses counts against no limit."""
    scratch = os.statvfs(SCRATCH)
    size = disk + (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize
    mount("", SCRATCH, "", REMOUNT | NOSUID | NODEV, f"size={size}")
    write(f"{GROUP}/memory.max", memory + int(read(f"{GROUP}/memory.current")))
    write(f"{GROUP}/pids.max", processes)
    write(f"{GROUP}/cpu.max", f"{max(1000, int(cpus * 100_000))} 100000")
    if writable:
        share(writable)


def end(*_: object) -> None:
    fcntl.ioctl(2, 0x5409, 1)  # tcdrain, so that the host hears why
    libc.reboot(0x1234567)  # at which QEMU ends


def main() -> None:
    mount("proc", "/proc", "proc")
    mount("sys", "/sys", "sysfs")
    mount("", "/", "", 0x100000)  # MS_SHARED, so that the guest sees a place that is shared later
    control = open_port("control")
    set_up()
    signal.signal(signal.SIGCHLD, end)
    os.write(control, b"\n")
    for line in open(control, "rb", closefd=False):
        order = json.loads(line)
        wake(order["time"], bytes.fromhex(order["entropy"]))
        if "limits" in order:
            limit(**order["limits"])
        if "start" in order:
            start(order["start"])
        os.write(control, b"\n")


try:
    main()
except Exception as error:
    print(f"the machine cannot be set up: {error}", file=sys.stderr, flush=True)
end()
