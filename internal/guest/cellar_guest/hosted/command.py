"""Runs a shell command to its end, where the service lets code start one."""

import errno
import os
import signal
import subprocess
import tempfile

from .. import wire
from ..kernel.shell import find_shell
from ..supervisor.context import Context, signal_group
from ..supervisor.link import Call
from ..supervisor.paths import split_root
from ..wire import Json


def run(context: Context, call: Call, request: Json, line: bytes, stdin: bytes, env: Json, seconds: float) -> Json:
    folder = os.path.join(*split_root(context, request.get("dir") or "."))
    if not os.path.isdir(folder):
        raise OSError(errno.ENOENT, f"cannot enter {request['dir']}: name another folder")
    reply: Json = {}
    scratch = context.roots["/tmp"]
    # With pipes, a process left in the background would hold up the result.
    with tempfile.TemporaryFile(dir=scratch) as stdout, tempfile.TemporaryFile(dir=scratch) as stderr:
        arguments = [find_shell(), "-c", "--", os.fsdecode(line)]
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        except Exception as error:  # a service refuses in its own way
            raise OSError(errno.ENOSYS, str(error)) from None
        try:
            process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired:
            signal_group(process.pid, signal.SIGKILL)
            process.communicate()
            reply["interrupted"] = True
        for kind, file in ((wire.STDOUT, stdout), (wire.STDERR, stderr)):
            size = file.seek(0, os.SEEK_END)
            for offset in range(0, size, wire.CHUNK):
                call.emit(kind, os.pread(file.fileno(), wire.CHUNK, offset))
    return {**reply, "exit_code": process.returncode if process.returncode >= 0 else 128 - process.returncode}
