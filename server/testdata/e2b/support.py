import asyncio
import contextlib
import inspect
import json
import os
import secrets
import subprocess
import threading
import time
import urllib.request

PATIENCE = 120


def new_key():
    return "e2b_" + secrets.token_hex(20)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def at_first_output(call, *arguments):
    """Returns an output handler that makes one call, in a thread, as it may run in the async SDK's loop."""
    thread = threading.Thread(target=call, args=arguments)
    return lambda _: None if thread.ident else thread.start()


@contextlib.contextmanager
def serve(*flags, again=None):
    """Runs a server as an operator would, and gives the SDK's options for it. `again` is an earlier one's."""
    key, address = (again["api_key"], again["api_url"].removeprefix("http://")) if again else (new_key(), "127.0.0.1:0")
    command = [os.environ["CELLAR_BIN"], "serve", "--listen", address, "--backend", "native", *flags]
    env = {**os.environ, "CELLAR_TOKEN": key, "CELLAR_LOG_LEVEL": "warn", "CELLAR_SHUTDOWN_GRACE": "1s"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            yield {"api_url": url, "sandbox_url": url, "api_key": key}
        finally:
            process.terminate()


def own_api(method, path):
    """Calls Cellar's own API on the same server."""
    headers = {"Authorization": "Bearer " + os.environ["E2B_API_KEY"]}
    request = urllib.request.Request(os.environ["E2B_API_URL"] + path, method=method, headers=headers)
    with urllib.request.urlopen(request, timeout=PATIENCE) as response:
        return json.loads(response.read() or "null")


class Awaited:
    """Makes the async SDK look like the blocking one, so that one test covers both."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        return self._wrap(getattr(self._target, name))

    def __call__(self, *arguments, **options):
        async def call():
            value = self._target(*arguments, **options)
            return await value if inspect.isawaitable(value) else value

        return self._wrap(asyncio.run_coroutine_threadsafe(call(), self._loop).result(PATIENCE))

    def _wrap(self, value):
        module = type(value).__module__
        return Awaited(value, self._loop) if inspect.isroutine(value) or "_async" in module else value
