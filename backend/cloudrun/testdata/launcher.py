"""A stand-in for Cloud Run's sandbox launcher, with its known quirks. Its state is kept beside this file's link."""

import argparse
import ctypes
import fcntl
import json
import os
import re
import signal
import socket
import struct
import sys
import time
from contextlib import suppress

STATE = os.path.dirname(sys.argv[0])
NEWUSER, NEWPID, NEWNET, NEWNS = 0x10000000, 0x20000000, 0x40000000, 0x20000
libc = ctypes.CDLL(None, use_errno=True)


def must(outcome):
    if outcome:
        raise OSError(ctypes.get_errno(), "the stand-in needs user namespaces")


def confine(options):
    uid, gid = os.getuid(), os.getgid()
    must(libc.unshare(NEWUSER | NEWPID | NEWNS | (0 if options.allow_egress else NEWNET)))
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if not options.allow_egress:
        with socket.socket() as control:  # loopback up
            fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))


def enter(options):
    os.setsid()
    must(libc.mount(b"proc", b"/proc", b"proc", 0, None))
    # The service's files stay readable, and what is made in /tmp goes with the sandbox.
    old = os.open("/tmp", os.O_RDONLY)
    names = [entry.name for entry in os.scandir(old) if entry.is_dir(follow_symlinks=False)]
    must(libc.mount(b"tmpfs", b"/tmp", b"tmpfs", 0, None))
    for name in names:
        os.mkdir(f"/tmp/{name}")
        libc.mount(f"/proc/self/fd/{old}/{name}".encode(), f"/tmp/{name}".encode(), None, 0x5000, None)
    if not options.write:
        must(libc.mount(None, b"/tmp", None, 0x21, None))
    os.chdir("/")
    os.execve(options.command[0], options.command, dict(pair.split("=", 1) for pair in options.env))


def do(options):
    if "--" not in sys.argv or not os.path.isabs(options.command[0]):
        sys.exit("Error: the command must follow -- and be an absolute path")
    if not re.fullmatch("[a-z][a-z0-9-]{0,62}", options.sandbox_name):
        sys.exit("Error: invalid sandbox name")
    record = f"{STATE}/{options.sandbox_name}.live"
    with open(record, "x") as file:
        confine(options)
        if (pid := os.fork()) == 0:  # it outlives a launcher that is killed
            enter(options)
        file.write(f"{pid} {os.getpid()}")
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(FileNotFoundError):
        os.remove(record)
    print("Failed to cleanup network namespace: busy\nwarning: failed to unmount netns file", file=sys.stderr)
    if code:
        sys.exit(f"Error: failed to exec in container: cmd.Wait(exec) failed: exit status {code}")


def delete(options):
    record = f"{STATE}/{options.name}.live"
    if os.path.exists(f"{STATE}/refuse"):
        sys.exit("Error: permission denied")
    try:
        with open(record) as file:
            pid = int(file.read().split()[0])
        if not options.force:
            sys.exit("Error: the sandbox is running")
        os.remove(record)
        os.kill(pid, signal.SIGKILL)
    except (FileNotFoundError, ProcessLookupError):
        sys.exit(f"Error: sandbox {options.name} not found")
    while os.path.exists(f"{STATE}/slow"):  # the code has ended, and the command takes its time to say so
        time.sleep(0.05)


with open(f"{STATE}/argv.log", "a") as log:
    log.write(json.dumps(sys.argv[1:]) + "\n")
parser = argparse.ArgumentParser()
commands = parser.add_subparsers(required=True)
doing = commands.add_parser("do", allow_abbrev=False)
doing.add_argument("--sandbox-name", default=f"s{os.getpid()}")
doing.add_argument("--write", action="store_true")
doing.add_argument("--allow-egress", action="store_true")
doing.add_argument("--env", action="append", default=[])
doing.add_argument("command", nargs="+")
doing.set_defaults(act=do)
deleting = commands.add_parser("delete", allow_abbrev=False)
deleting.add_argument("name")
deleting.add_argument("--force", action="store_true")
deleting.set_defaults(act=delete)
parsed = parser.parse_args()
parsed.act(parsed)
