import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend
from langchain_tests.integration_tests import SandboxIntegrationTests
from langgraph.config import get_config

from cellar import Sandbox
from cellar.deepagents import CellarSandbox
from scripted import Script
from scripted.for_langchain import ScriptedModel
from support import serve

# They expect deepagents 0.6. In 0.7, its own BaseSandbox overwrites files, and its glob gives files' absolute paths.
OUTDATED = (
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
)


@pytest.fixture(autouse=True)
def outdated(request):
    if request.node.name in OUTDATED:
        request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=True, reason="written for deepagents 0.6"))


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox() as sandbox:
            yield CellarSandbox(sandbox)


def ask(backend, *steps, thread="t"):
    """Returns what the model read from each tool."""
    agent = create_deep_agent(ScriptedModel(script=Script(*steps)), backend=backend)
    state = agent.invoke({"messages": ["Go."]}, {"configurable": {"thread_id": thread}})
    return [message.text for message in state["messages"] if message.type == "tool"]


def shell(command, **more):
    return "execute", {"command": command, **more}


def test_each_thread_can_have_its_own_sandbox():
    backend = CellarSandbox(lambda: Sandbox("deep/" + get_config()["configurable"]["thread_id"]))
    write = ("write_file", {"file_path": "/workspace/a.py", "content": "print(6 * 7)"})
    ask(backend, write, thread="ada")
    assert "42" in ask(backend, shell("python a.py"), thread="ada")[0]
    assert "/workspace/a.py" in ask(backend, ("glob", {"pattern": "*.py", "path": "/workspace"}), thread="ada")[0]
    assert "No such file" in ask(backend, shell("python a.py"), thread="bob")[0]
    for name in ("ada", "bob"):
        Sandbox("deep/" + name).kill()


def test_a_large_result_is_kept_in_the_sandbox_and_not_shown():
    with Sandbox() as sandbox:
        backend = CompositeBackend(CellarSandbox(sandbox), routes={}, artifacts_root="/tmp")
        shown, found = ask(backend, shell("seq 100000"), shell("grep -rhx 54321 /tmp/large_tool_results"))
    assert len(shown) < 10_000 and found.startswith("54321\n")


def test_a_command_that_is_stopped_or_cut_says_so():
    with Sandbox(limits={"output_bytes": 1000}) as sandbox:
        backend = CellarSandbox(sandbox)
        slow = backend.execute("sleep 100", timeout=1)
        assert slow.exit_code == 124 and slow.output
        assert backend.execute("seq 10000").truncated and not backend.execute("seq 10").truncated


def test_files_are_reached_as_the_code_reaches_them():
    with Sandbox() as sandbox:
        backend = CellarSandbox(sandbox)
        backend.execute("touch run; chmod 755 run; ln -s run link")
        paths = ["/workspace/link", "/usr/new", "/workspace", "/workspace/run/x", "/tmp/\0"]
        errors = [response.error for response in backend.upload_files([(path, b"echo ran") for path in paths])]
        assert errors == [None, "permission_denied", "is_directory", "invalid_path", "invalid_path"]
        assert backend.execute("./run; ls -A /tmp").output == "ran\n"
        assert backend.download_files(["/etc/passwd"])[0].content == backend.execute("cat /etc/passwd").output.encode()


def test_an_unreachable_server_does_not_end_the_run():
    with serve("--preload", "json") as server:
        backend = CellarSandbox(Sandbox(**server))
    outputs = ask(
        backend,
        shell("true"),
        ("write_file", {"file_path": "/tmp/a", "content": ""}),
        ("read_file", {"file_path": "/tmp/a"}),
    )
    assert ["no answer from" in output for output in outputs] == [True] * 3
