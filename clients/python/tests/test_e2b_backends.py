"""Frameworks whose own E2B back end works against `cellar serve`, so that Cellar has no adapter for them."""

import io
import json
import os
from pathlib import Path

import pytest
from agents import RunConfig, Runner, ToolCallOutputItem
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import Dir, File
from agents.sandbox.errors import ExecTimeoutError, WorkspaceReadNotFoundError
from google.adk.agents import LlmAgent
from google.adk.integrations.e2b import E2BEnvironment
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.environment import EnvironmentToolset
from google.genai import types

from cellar import Sandbox
from scripted import Script
from scripted.for_openai_agents import scripted_model
from support import serve

OPTIONS = E2BSandboxClientOptions("e2b", on_timeout="kill")

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def server():
    with serve("--preload", "json") as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("E2B_API_URL", server["url"])
        patch.setenv("E2B_SANDBOX_URL", server["url"])
        patch.setenv("E2B_API_KEY", server["token"])
        patch.setenv("E2B_DOMAIN", "e2b.invalid")
        yield server


@pytest.fixture(autouse=True)
def nothing_is_left(server):
    yield
    assert Sandbox.list_all(**server) == []


async def test_an_openai_sandbox_agent_works_in_its_manifest(tmp_path):
    script = Script(("exec_command", {"cmd": "python3 src/a.py"}), ("exec_command", {"cmd": "echo no >&2; exit 3"}))
    manifest = Manifest(entries={"src": Dir(children={"a.py": File(content=b"print(6 * 7)")})})
    agent = SandboxAgent(name="a", model=scripted_model(script), default_manifest=manifest, capabilities=[Shell()])
    sandbox = SandboxRunConfig(E2BSandboxClient(), OPTIONS, snapshot=LocalSnapshotSpec(base_path=tmp_path))
    run = await Runner.run(agent, "Go.", run_config=RunConfig(sandbox=sandbox))
    worked, failed = (item.output for item in run.new_items if isinstance(item, ToolCallOutputItem))
    assert "code 0" in worked and worked.endswith("42\n")
    assert "code 3" in failed and failed.endswith("no\n")


async def test_an_openai_session_is_saved_and_resumed_in_a_new_sandbox(tmp_path):
    client, content = E2BSandboxClient(), os.urandom(3 << 20)
    async with await client.create(options=OPTIONS, snapshot=LocalSnapshotSpec(base_path=tmp_path)) as session:
        await session.mkdir("data/deep", parents=True)
        await session.write(Path("data/a.bin"), io.BytesIO(content))
        with pytest.raises(WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        with pytest.raises(ExecTimeoutError):
            await session.exec("sleep 100", timeout=1)
    state = client.deserialize_session_state(json.loads(json.dumps(client.serialize_session_state(session.state))))
    async with await client.resume(state) as resumed:
        assert resumed.state.sandbox_id != session.state.sandbox_id
        assert (await resumed.read(Path("data/a.bin"))).read() == content
        assert sorted(Path(entry.path).name for entry in await resumed.ls("data")) == ["a.bin", "deep"]


class ToolCaller(BaseLlm):
    model: str = "scripted"
    script: Script

    async def generate_content_async(self, llm_request, stream=False):
        step = self.script.next(llm_request)
        part = types.Part.from_function_call(name=step[0], args=step[1]) if step else types.Part(text="Done.")
        yield LlmResponse(content=types.ModelContent([part]))


async def test_an_adk_agent_writes_edits_runs_and_reads():
    script = Script(
        ("WriteFile", {"path": "src/a.py", "content": "print(6 * 6)"}),
        ("EditFile", {"path": "src/a.py", "old_string": "* 6", "new_string": "* 7"}),
        ("Execute", {"command": "python3 src/a.py | tee out"}),
        ("ReadFile", {"path": "out"}),
        ("ReadFile", {"path": "missing"}),
        ("Execute", {"command": "exit 3"}),
    )
    tools = [EnvironmentToolset(environment=E2BEnvironment())]
    async with InMemoryRunner(LlmAgent(name="a", model=ToolCaller(script=script), tools=tools)) as runner:
        events = await runner.run_debug("Go.", quiet=True)
    answers = [response.response for event in events for response in event.get_function_responses()]
    assert [answer["status"] for answer in answers] == ["ok"] * 4 + ["error"] * 2
    assert answers[2]["stdout"] == "42\n" and "42" in answers[3]["content"] and answers[5]["exit_code"] == 3


async def test_an_adk_environment_times_out_and_outlasts_its_sandbox(server):
    environment = E2BEnvironment(env_vars={"WHO": "ada"})
    await environment.initialize()
    assert (await environment.execute("sleep 100", timeout=1)).timed_out
    (info,) = Sandbox.list_all(**server)
    Sandbox.connect(info.id, **server).kill()
    assert (await environment.execute("echo $WHO")).stdout == "ada\n"
    await environment.close()
