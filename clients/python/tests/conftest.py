import asyncio
import os
import tempfile
import threading
from pathlib import Path

import pytest

import loopback_only
from cellar import AsyncSandbox, Sandbox
from support import Awaited, serve

# Set before any framework is imported.
_scratch = tempfile.TemporaryDirectory(prefix="cellar-client-test-")
_network_log = Path(_scratch.name, "network.log")
for _name in list(os.environ):
    if _name.lower().endswith("_proxy") or _name.endswith("_API_KEY") or _name in ("CELLAR_URL", "CELLAR_TOKEN"):
        del os.environ[_name]
os.environ.setdefault("CELLAR_BACKEND", "native")  # never the container engine of whoever runs the tests
os.environ.update(
    {
        loopback_only.LOG: str(_network_log),
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_STORAGE_DIR": _scratch.name,
        "CREWAI_TRACING_ENABLED": "false",
        "LANGCHAIN_TRACING_V2": "false",
        "LANGSMITH_TRACING": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "true",
        "OTEL_SDK_DISABLED": "true",
        "XDG_DATA_HOME": _scratch.name,
    }
)


@pytest.fixture(autouse=True)
def network_log():
    yield _network_log
    if _network_log.exists():
        attempts = _network_log.read_text()
        _network_log.unlink()
        pytest.fail(f"something tried to reach beyond loopback:\n{attempts}")


@pytest.fixture(scope="session")
def shared():
    with serve() as options:
        yield options


@pytest.fixture(scope="session")
def loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(params=["blocking", "async"])
def make(request, loop):
    """Makes sandboxes, in turn with each client."""
    made = []

    def make(*arguments, **options):
        if request.param == "blocking":
            made.append(Sandbox(*arguments, **options))
        else:
            made.append(Awaited(Awaited(AsyncSandbox, loop).create(*arguments, **options), loop))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def sandbox(make):
    return make()
