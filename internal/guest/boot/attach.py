"""Joins standard input and output to a detached supervisor. It imports no guest, so it serves every protocol."""

import os
import socket
import sys
import threading
import time

CHUNK = 64 << 10
source = open(0, "rb")


def deliver(folder: str) -> None:
    """Leaves the guest for bootstrap.py, whole or not at all, unless an earlier try has."""
    size = int(source.read(8), 16)
    packed = source.read(size)
    if len(packed) < size:
        sys.exit("the host hung up")
    if not os.path.exists(folder):
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        with open(f"{folder}.{os.getpid()}", "wb") as draft:
            draft.write(packed)
        os.rename(draft.name, f"{folder}.packed")


def send() -> None:
    while data := source.read1(CHUNK):
        supervisor.sendall(data)
    supervisor.shutdown(socket.SHUT_WR)


if sys.argv[2:]:
    deliver(sys.argv[2])
for _ in range(15000):
    supervisor = socket.socket(socket.AF_UNIX)
    if supervisor.connect_ex(sys.argv[1]) == 0:
        break
    supervisor.close()
    time.sleep(0.02)
else:
    sys.exit("the sandbox did not start")
threading.Thread(target=send, daemon=True).start()
while received := supervisor.recv(CHUNK):
    sys.stdout.buffer.write(received)
    sys.stdout.buffer.flush()
os._exit(0)  # the thread holds standard input, which an ordinary exit would wait for
