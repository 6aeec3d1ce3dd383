import asyncio
import os
import threading

import e2b_code_interpreter
import pytest
from support import Awaited, serve

for _name in list(os.environ):
    if _name.lower().endswith("_proxy") or _name.startswith("E2B_"):
        del os.environ[_name]
# No name under it resolves, so nothing can leave for E2B's cloud.
os.environ["E2B_DOMAIN"] = "e2b.invalid"


@pytest.fixture(scope="session", autouse=True)
def default_server():
    """The SDKs find it as a user's would, by their variables."""
    with serve() as options:
        os.environ.update({"E2B_" + name.upper(): value for name, value in options.items()})
        yield


@pytest.fixture(scope="session")
def loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


@pytest.fixture(params=["blocking", "async"])
def sdk(request, loop):
    """The Sandbox class of each SDK in turn."""
    if request.param == "blocking":
        return e2b_code_interpreter.Sandbox
    return Awaited(e2b_code_interpreter.AsyncSandbox, loop)


@pytest.fixture
def make(sdk):
    made = []

    def make(*arguments, **options):
        made.append(sdk.create(*arguments, **options))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def sandbox(make):
    return make()
