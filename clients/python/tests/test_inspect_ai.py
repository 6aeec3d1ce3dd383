import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python, text_editor
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from cellar import Sandbox
from cellar.inspect_ai import CellarConfig, CellarSandboxEnvironment
from support import WHO, serve

NEED_ROOT = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")


async def start(config=None):
    return (await CellarSandboxEnvironment.sample_init("test", config, {}))["default"]


@pytest.fixture
async def sandbox_env(request):
    if request.node.originalname in NEED_ROOT:
        request.applymarker(pytest.mark.xfail(raises=SandboxUserUnsupportedError, strict=True, reason="one user"))
    environment = await start()
    yield environment
    await CellarSandboxEnvironment.sample_cleanup("test", None, {"default": environment}, False)


def evaluate(tmp_path, sandbox, tools, *calls, **sample):
    outputs = [ModelOutput.for_tool_call("mockllm/model", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm/model", "Done."))
    for output in outputs:
        output.usage = ModelUsage()  # or the mock counts tokens, with a vocabulary that it downloads
    task = inspect_ai.Task([Sample("Go.", **sample)], solver=[use_tools(tools), generate()], sandbox=sandbox)
    model = get_model("mockllm/model", custom_outputs=outputs)
    (log,) = inspect_ai.eval(task, model=model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    log = read_eval_log(log.location)
    return log, [message for message in log.samples[0].messages if message.role == "tool"]


def test_a_sample_has_its_files_its_setup_and_its_tools(tmp_path):
    config = CellarConfig(env={"WHO": "ada"}, limits={"memory_bytes": 1 << 29})
    log, (listed, who, viewed, failed) = evaluate(
        tmp_path,
        SandboxEnvironmentSpec("cellar", config),
        [bash(), python(timeout=1000), text_editor()],
        ("bash", {"command": "cat data/a.txt made"}),
        ("python", {"code": WHO}),
        ("text_editor", {"command": "view", "path": "/workspace/made"}),  # a tool that Inspect installs
        ("bash", {"command": "exit 3"}),
        files={"data/a.txt": "4"},
        setup="#!/bin/sh\nprintf 2 > made",
    )
    assert (listed.text, who.text, failed.error) == ("42", "ada\n", None)
    assert "1\t2" in viewed.text
    assert log.eval.sandbox.config == config
    assert not [info for info in Sandbox.list_all() if "inspect.task" in info.metadata]


async def test_the_sandboxs_own_user_may_be_named(sandbox_env):
    name = (await sandbox_env.exec(["whoami"])).stdout.strip()
    assert (await sandbox_env.exec(["true"], user=name)).success
    with pytest.raises(SandboxUserUnsupportedError):
        await sandbox_env.write_file("a", "", user="nobody")


async def test_bad_commands_are_failed_results(sandbox_env):
    for arguments in ({"cmd": ["no-such-program"]}, {"cmd": ["echo", "\0"]}, {"cmd": ["true"], "cwd": "missing"}):
        result = await sandbox_env.exec(**arguments)
        assert not result.success and result.stderr


async def test_output_has_inspects_limit(sandbox_env):
    assert len((await sandbox_env.exec(["sh", "-c", "yes | head -c 3000000"])).stdout) == 3_000_000
    with pytest.raises(OutputLimitExceededError, match="10 MiB"):
        await sandbox_env.exec(["sh", "-c", "yes | head -c 11000000"])


async def test_a_shared_server_has_its_own_limits_and_can_go_away(monkeypatch):
    with serve("--preload", "json", "--shell-timeout", "2s") as server:
        monkeypatch.setenv("CELLAR_TOKEN", server["token"])
        environment = await start(CellarConfig(url=server["url"]))
        with pytest.raises(TimeoutError, match="after 2 seconds"):
            await environment.exec(["sleep", "100"], timeout=1000)
    for call in (environment.exec(["true"]), environment.read_file("a"), environment.write_file("a", "")):
        with pytest.raises(SandboxUnavailableError):
            await call
