"""Tries one thing that the guest needs of a service, for `cellar doctor`. The host appends the call."""

import os
import shutil
import sys


def python() -> None:
    if sys.hexversion < 0x030A0000:
        raise RuntimeError("it has Python " + sys.version.split()[0] + ", and Cellar needs 3.10 or later")
    for name in ("ctypes", "fcntl", "select", "signal", "socket", "subprocess", "threading", "zlib"):
        __import__(name)


def folder() -> None:
    os.makedirs(".cellar-doctor/inner")
    try:
        with open(".cellar-doctor/inner/file", "w") as file:
            file.write("trial")
    finally:
        shutil.rmtree(".cellar-doctor")


def timer() -> None:
    import signal
    import threading

    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("code runs outside the main thread, so a timeout waits for a sleep or a call into C to end")
    signal.setitimer(signal.ITIMER_REAL, *signal.setitimer(signal.ITIMER_REAL, 0))


def process() -> None:
    __import__("subprocess").run(["/bin/sh", "-c", ":"], check=True)


def leave() -> None:
    sys.modules["cellar_doctor"] = sys
    os.makedirs(".cellar-doctor", exist_ok=True)


def find() -> None:
    if not sys.modules.pop("cellar_doctor", None):
        raise RuntimeError("each call gets a new interpreter, so no variable would last")
    if not os.path.isdir(".cellar-doctor"):
        raise RuntimeError("each call gets a new working folder, so no file would last")
    os.rmdir(".cellar-doctor")


def attempt(name: str) -> None:
    try:
        globals()[name]()
        print("cellar-probe:ok")
    except Exception as error:
        print("cellar-probe:" + type(error).__name__ + ": " + str(error))
