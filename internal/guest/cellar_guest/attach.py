"""Joins standard input and output to a detached supervisor. It imports no guest, so it serves every protocol.

A host gives this text to `python -c`. The first release's replicas import main() from the pod's copy instead.
"""

import os
import socket
import sys
import threading
import time
from io import BufferedReader

_CHUNK = 64 << 10


def _deliver(source: BufferedReader, folder: str) -> None:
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


def _connect(address: str) -> socket.socket:
    for _ in range(15000):
        supervisor = socket.socket(socket.AF_UNIX)
        if supervisor.connect_ex(address) == 0:
            return supervisor
        supervisor.close()
        time.sleep(0.02)
    sys.exit("the sandbox did not start")


def _send(source: BufferedReader, supervisor: socket.socket) -> None:
    while data := source.read1(_CHUNK):
        supervisor.sendall(data)
    supervisor.shutdown(socket.SHUT_WR)


def main() -> None:
    source = open(0, "rb")
    if sys.argv[2:]:
        _deliver(source, sys.argv[2])
    supervisor = _connect(sys.argv[1])
    threading.Thread(target=_send, args=(source, supervisor), daemon=True).start()
    while received := supervisor.recv(_CHUNK):
        sys.stdout.buffer.write(received)
        sys.stdout.buffer.flush()
    os._exit(0)  # the thread holds standard input, which an ordinary exit would wait for


if __name__ == "__main__":
    main()
