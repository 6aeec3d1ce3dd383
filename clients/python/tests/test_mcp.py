"""`cellar mcp` and `/mcp`, through the official Python MCP client."""

import asyncio
import base64
import contextlib
import os

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from cellar import Sandbox
from support import CHART, PATIENCE, PNG, wait_for


@contextlib.asynccontextmanager
async def over_http(url, token, mode="auto"):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE) as http:
        transport = streamable_http_client(url + "/mcp", http_client=http)
        async with Client(transport, mode=mode, read_timeout_seconds=PATIENCE) as client:
            yield client


# "auto" takes the newest protocol that the server offers; "legacy" is the handshake of older hosts.
@pytest.fixture(params=["stdio auto", "stdio legacy", "http auto", "http legacy"])
def connect(request, shared):
    transport, mode = request.param.split()
    if transport == "http":
        return lambda: over_http(**shared, mode=mode)
    command = StdioServerParameters(
        command=os.environ["CELLAR_BIN"], args=["mcp", "--preload", "json"], env=dict(os.environ)
    )
    return lambda: Client(command, mode=mode, read_timeout_seconds=PATIENCE)


async def run(client, code, sandbox=None, **options):
    return await client.call_tool("run_python", {"code": code, "sandbox": sandbox}, **options)


def test_a_session(connect):
    async def main():
        async with connect() as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert {"run_python", "run_shell", "read_file", "write_file"} <= tools.keys()
            assert "pandas" in tools["run_python"].description and tools["run_python"].output_schema

            # The client checks each structured result against the tool's output schema.
            handle = (await run(client, "x = 6")).structured_content["sandbox"]

            async def call(tool, **arguments):
                return await client.call_tool(tool, {**arguments, "sandbox": handle})

            answer = await run(client, "x * 7", handle)
            assert (answer.is_error, answer.content[0].text) == (False, "42")
            assert (answer.structured_content["status"], answer.structured_content["text"]) == ("ok", "42")

            failure = await run(client, "1 / 0", handle)
            assert failure.is_error and failure.structured_content["error"]["name"] == "ZeroDivisionError"
            malformed = await client.call_tool("run_python", {"source": "1"})
            assert malformed.is_error and "code" in malformed.content[0].text

            text, image = (await run(client, CHART, handle)).content
            assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(PNG)
            assert len(text.text) < 500

            await call("write_file", path="in/a.txt", content="héllo")
            shell = await call("run_shell", command="cat in/a.txt in/a.txt > b.txt")
            assert shell.structured_content["files"][0]["path"] == "b.txt"
            assert (await call("read_file", path="b.txt")).content[0].text == "héllohéllo"
            assert (await call("read_file", path="missing")).is_error

            assert "%restart" in tools["run_python"].description
            assert (await run(client, "%restart", handle)).structured_content["state"] == "lost"
            assert "NameError" in (await run(client, "x", handle)).content[0].text

    asyncio.run(main())


def test_progress_and_cancellation(connect):
    async def main():
        started = asyncio.Event()

        async def on_progress(progress, total, message):
            if "started" in (message or ""):
                started.set()

        async with connect() as client:
            code = """
import time
try:
    print("started", flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    ended = "interrupted"
"""
            handle = (await run(client, "1")).structured_content["sandbox"]
            call = asyncio.create_task(run(client, code, handle, progress_callback=on_progress))
            await asyncio.wait_for(started.wait(), PATIENCE)
            call.cancel()
            # Sooner than the cell's own timeout, which would interrupt it too.
            after = await asyncio.wait_for(run(client, "ended", handle), 50)
            assert after.content[0].text == "'interrupted'"

    asyncio.run(main())


def test_each_http_session_has_a_sandbox_that_ends_with_it(shared):
    async def main():
        async with over_http(**shared, mode="legacy") as first, over_http(**shared, mode="legacy") as second:
            await run(first, "secret = 1")
            assert "NameError" in (await run(second, "secret")).content[0].text
            assert (await run(first, "secret")).content[0].text == "1"
            assert (await run(second, "2")).content[0].text == "2"
            assert len(Sandbox.list_all(**shared)) == before + 2

    before = len(Sandbox.list_all(**shared))
    asyncio.run(main())
    wait_for(lambda: len(Sandbox.list_all(**shared)) == before)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_host_that_connects_for_each_call_keeps_its_sandbox_by_the_handle(shared, mode):
    async def once(code, sandbox=None):
        async with over_http(**shared, mode=mode) as client:
            return (await run(client, code, sandbox)).structured_content

    handle = asyncio.run(once("x = 6"))["sandbox"]
    assert asyncio.run(once("x * 7", handle))["text"] == "42"


def test_http_needs_the_token(shared):
    async def tools(token):
        async with over_http(shared["url"], token) as client:
            return (await client.list_tools()).tools

    assert asyncio.run(tools(shared["token"]))
    with pytest.raises(Exception, match=r"TaskGroup|401|[Uu]nauthorized"):
        asyncio.run(tools("wrong"))


def test_with_a_state_folder_a_handle_outlasts_the_process(tmp_path):
    arguments = ["mcp", "--preload", "json", "--state-dir", str(tmp_path)]
    command = StdioServerParameters(command=os.environ["CELLAR_BIN"], args=arguments, env=dict(os.environ))

    async def main():
        async with Client(command, read_timeout_seconds=PATIENCE) as client:
            handle = (await run(client, "numbers = iter(range(9)); next(numbers)")).structured_content["sandbox"]
            # The client gives the process only two seconds to end, so wait for the save in the background.
            await asyncio.to_thread(wait_for, lambda: [*tmp_path.rglob("record")] and not [*tmp_path.rglob("behind")])
        async with Client(command, read_timeout_seconds=PATIENCE) as client:
            assert "started empty" in (await run(client, "numbers")).structured_content["note"]
            assert (await run(client, "next(numbers)", handle)).structured_content["text"] == "1"

    asyncio.run(main())
