import asyncio
import base64
import contextlib
import inspect
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

from cellar import AsyncKernel, AsyncWatch, Sandbox

PROJECT = Path(__file__).parent.parent
CHART = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
# A saved file and a display that only an application can draw, as a Plotly figure is.
REPORT = """
class Figure:
    def _repr_mimebundle_(self, **_): return {'application/vnd.plotly.v1+json': {'data': [1]}, 'text/html': '<p>'}
with open('report.pdf', 'wb') as file: file.write(b'%PDF')
Figure()
"""
REPORTED = {"application/vnd.plotly.v1+json": b'{"data": [1]}', "text/html": b"<p>", "application/pdf": b"%PDF"}
WHO = "import os\nprint(os.environ['WHO'])"
PNG = b"\x89PNG"
PATIENCE = 120


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def python(*arguments, **settings):
    """Starts a Python that has the client, and may reach only loopback."""
    path = os.pathsep.join(str(PROJECT / folder) for folder in ("src", "tests/loopback"))
    # A server starts sooner without pandas.
    env = {**os.environ, "PYTHONPATH": path, "CELLAR_PRELOAD": "json"}
    return subprocess.Popen([sys.executable, *arguments], env=env, stdout=subprocess.PIPE, text=True, **settings)


def output_of(*arguments):
    with python(*arguments) as process:
        try:
            output = process.communicate(timeout=2 * PATIENCE)[0]
        finally:
            process.kill()
    assert process.returncode == 0, output
    return output


def check_example(name):
    output = output_of(PROJECT / "examples" / name)
    assert "How many primes are below 100? 25\n" in output
    assert "What is their sum? 1060\n" in output


def contents(blocks):
    return {block["mime_type"]: base64.b64decode(block["base64"]) for block in blocks}


def live_keys(prefix):
    return [info.key for info in Sandbox.list_all() if (info.key or "").startswith(prefix)]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextlib.contextmanager
def serve(*flags):
    """Runs a shared server, as an operator would."""
    token = "e2b_" + secrets.token_hex(20)  # the one form that some of E2B's SDKs take
    command = [os.environ["CELLAR_BIN"], "serve", "--listen", "127.0.0.1:0", "--log-level", "warn", *flags]
    env = {**os.environ, "CELLAR_TOKEN": token}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield {"url": process.stdout.readline().split()[-1], "token": token}
        finally:
            process.terminate()


class Awaited:
    """Makes an async sandbox look like a blocking one, so that one test covers both."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        attribute = getattr(self._target, name)
        if not callable(attribute):
            return attribute

        def call(*arguments, **options):
            value = attribute(*arguments, **options)
            if inspect.iscoroutine(value):
                value = asyncio.run_coroutine_threadsafe(value, self._loop).result(PATIENCE)
            return Awaited(value, self._loop) if isinstance(value, AsyncKernel | AsyncWatch) else value

        return call
