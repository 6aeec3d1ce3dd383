import asyncio
from datetime import timedelta

import pytest

from cellar import AsyncSandbox, CellarError, Sandbox, SandboxGoneError
from support import wait_for


def test_a_with_block_kills_its_sandbox_whatever_happens():
    with pytest.raises(ZeroDivisionError), Sandbox() as sandbox:
        assert sandbox.id in [info.id for info in Sandbox.list_all()]
        raise ZeroDivisionError
    with pytest.raises(SandboxGoneError):
        sandbox.run_code("1")
    sandbox.kill()


def test_an_async_with_block_does_too():
    async def main():
        sandbox = AsyncSandbox()
        with pytest.raises(CellarError, match="async with"):
            await sandbox.run_code("1")
        async with sandbox:
            assert (await sandbox.run_code("1")).ok
        with pytest.raises(SandboxGoneError):
            await AsyncSandbox.connect(sandbox.id)

    asyncio.run(main())


def test_a_key_has_one_sandbox(make):
    make("chat 1&2", metadata={"user": "ada"}, env={"WORD": "hi"}).run_code("import os")
    assert make("chat 1&2").run_code("os.environ['WORD']").text == "'hi'"
    assert make("chat 2").run_code("os").error.name == "NameError"
    assert [info.metadata for info in Sandbox.list_all("chat 1&2")] == [{"user": "ada"}]
    with pytest.raises(ValueError, match="key"):
        make("")


def test_ttl(make):
    sandbox = make("short-lived", ttl=600)
    info = sandbox.info()
    assert timedelta(seconds=600) <= info.expires - info.created < timedelta(seconds=900)
    assert sandbox.renew(0.05).expires < info.expires
    wait_for(lambda: not Sandbox.list_all("short-lived"))
    with pytest.raises(SandboxGoneError, match="expired") as caught:
        sandbox.run_code("1")
    assert caught.value.code == "expired"
    assert make("short-lived").run_code("1").state == "lost"


def test_reset(sandbox):
    sandbox.run_code("x = open('f', 'w').close()")
    sandbox.reset()
    assert sandbox.list_files() == [] and sandbox.run_code("x").error.name == "NameError"
