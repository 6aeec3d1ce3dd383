"""Joins standard input and output to a running supervisor, for a host that did not start it."""

import os
import socket
import sys
import threading

from .wire import CHUNK


def main() -> None:
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.connect(sys.argv[1])

    def send() -> None:
        while data := os.read(0, CHUNK):
            supervisor.sendall(data)
        supervisor.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    while data := supervisor.recv(CHUNK):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
