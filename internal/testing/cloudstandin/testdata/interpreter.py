"""A service's Python. For each byte on stdin it runs /tmp/program under its rules, and writes /tmp/console."""

import io
import os
import sys
import threading
import traceback
from contextlib import redirect_stderr, redirect_stdout
from json import dumps, loads

rules = loads(sys.argv.pop())
sys.path[:] = [path for path in sys.path if path and not os.path.isdir(f"{path}/cellar_guest")]
WORKING = os.getcwd()
READABLE = (*map(os.path.realpath, (*sys.path, sys.prefix, sys.base_prefix)), "/usr/share", "/usr/local/share", "/etc")
STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.spawn", "os.system"}
WRITES = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2, "os.chmod": 1, "os.truncate": 1}
running = False


def check(path, writing):
    if isinstance(path, int) or path is None:
        return
    path = os.path.realpath(os.fsdecode(path)) + "/"
    allowed = (() if rules["no_files"] else (WORKING,)) + (() if writing else READABLE)
    if not path.startswith(tuple(f"{folder}/" for folder in allowed)):
        raise PermissionError(13, "the service denies access", path[:-1])


def audit(event, arguments):
    if not running:
        return
    if event in STARTS and not rules["processes"]:
        raise PermissionError(1, "the service starts no process")
    if event == "open":
        check(arguments[0], arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))
    elif event in ("os.listdir", "os.scandir"):
        check(arguments[0], False)
    elif event in WRITES:
        for path in arguments[: WRITES[event]]:
            check(path, True)


def serve():
    global running
    signal_fd, namespace = os.dup(2), {}
    os.dup2(1, 2)
    while os.read(0, 1):
        with open("/tmp/program") as file:
            program = file.read()
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            try:
                running = True
                exec(program, namespace)
            except BaseException:
                traceback.print_exc()
            running = False
        with open("/tmp/console", "w") as file:
            file.write(dumps({"msg_out": out.getvalue(), "msg_err": err.getvalue()}))
        os.write(signal_fd, b".")


sys.addaudithook(audit)
if rules["in_thread"]:
    thread = threading.Thread(target=serve)
    thread.start()
    thread.join()
else:
    serve()
