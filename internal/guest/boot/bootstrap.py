# The whole command line of a guest in an image. Any Python must be able to parse it, to say that it is too old.
import sys

if sys.path[0] == "":
    del sys.path[0]  # so that no file in the working directory stands in for a module
if tuple(sys.version_info) < (3, 10):
    sys.exit("the image has Python " + sys.version.split()[0] + ": use one with CPython 3.10 or later")
import binascii
import json
import os
import time
import zlib


def read(size):  # type: (int) -> bytes
    data = b""
    while len(data) < size:
        more = os.read(0, size - len(data))  # unbuffered: what follows is the supervisor's
        if not more:
            sys.exit("the host hung up")
        data += more
    return data


def wait_for(path, seconds):  # type: (str, float) -> bytes
    """A detached guest has no standard input. attach.py leaves it in a file."""
    deadline = time.monotonic() + (seconds or float("inf"))
    while not os.path.exists(path):
        if time.monotonic() > deadline:
            sys.exit("no host sent the guest")
        time.sleep(0.005)
    with open(path, "rb") as source:
        os.unlink(path)
        return source.read()


packed = wait_for(sys.argv[1], float(sys.argv[2])) if sys.argv[1:] else read(int(read(8), 16))
plan, files = json.loads(zlib.decompress(binascii.a2b_base64(packed)))
try:
    for name, text in files.items():
        path = os.path.join(plan["guest"], name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(text.encode())
    sys.path.insert(0, plan["guest"])
    __import__("cellar_guest.image").image.main(plan)
except OSError as error:
    sys.exit("cannot set the sandbox up: " + str(error))
