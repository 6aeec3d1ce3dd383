import asyncio
import base64
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from cellar import Sandbox
from cellar.langchain import CellarTools
from scripted import Script
from scripted.for_langchain import ScriptedModel
from support import CHART, PNG, REPORT, REPORTED, WHO, check_example, contents, live_keys, serve, wait_for


@pytest.fixture
def cellar():
    with CellarTools() as cellar:
        yield cellar


def thread(thread_id):
    return {"configurable": {"thread_id": thread_id}}


@pytest.fixture(params=["invoke", "ainvoke"])
def ask(request):
    def ask(cellar, thread_id, *steps):
        """Returns the last tool message."""
        agent = create_agent(ScriptedModel(script=Script(*steps)), cellar.tools)
        state = getattr(agent, request.param)({"messages": ["Go."]}, thread(thread_id))
        state = asyncio.run(state) if request.param == "ainvoke" else state
        return [message for message in state["messages"] if isinstance(message, ToolMessage)][-1]

    return ask


def test_each_thread_has_its_own_sandbox(cellar, ask):
    ask(cellar, "ada", "secret = 41", ("run_shell", {"command": "echo note > mine.txt"}))
    assert ask(cellar, "ada", "secret + 1").content == "42"
    assert "NameError" in ask(cellar, "bob", "secret").content
    assert "No such file" in ask(cellar, "bob", ("run_shell", {"command": "cat mine.txt"})).content
    assert cellar.sandbox("ada").read_file("mine.txt") == b"note\n"


def test_ids_never_run_together(cellar):
    ids = ["a/b", "a%2Fb", "x" * 600, "x" * 601, 7, uuid4()]
    assert len({cellar.sandbox(id).id for id in ids}) == len(ids)
    with CellarTools(namespace="a") as other:
        assert other.sandbox("b").id != cellar.sandbox("a/b").id
        assert other.sandbox(7).id != cellar.sandbox(7).id


@pytest.mark.parametrize("thread_id", [None, ""])
def test_a_run_without_a_thread_is_refused(cellar, ask, thread_id):
    with pytest.raises(ValueError, match=r"thread_id|conversation's id"):
        ask(cellar, thread_id, "1")
    assert live_keys("langchain/") == []


def test_images_are_artifacts(cellar, ask):
    message = ask(cellar, "t", CHART)
    (image,) = message.artifact
    assert image["mime_type"] == "image/png" and base64.b64decode(image["base64"]).startswith(PNG)
    assert 0 < len(message.content) < 500


def test_files_and_rich_displays_are_artifacts_even_of_a_failed_cell(cellar, ask):
    message = ask(cellar, "t", REPORT)
    assert (message.status, contents(message.artifact)) == ("success", REPORTED)
    message = ask(cellar, "t", "import matplotlib.pyplot as plt\nplt.savefig('chart.png')\nplt.close()\n1 / 0")
    assert message.status == "error" and "ZeroDivisionError" in message.content
    assert [(block["type"], block["name"]) for block in message.artifact] == [("image", "chart.png")]
    assert ask(cellar, "t", ("run_shell", {"command": "false"})).status == "error"
    assert "ZeroDivisionError" in cellar.tools[0].invoke("1 / 0", thread("t"))


def test_a_file_too_large_to_come_along_is_still_named(ask):
    with CellarTools(limits={"file_contents_bytes": 2}) as cellar:
        (block,) = ask(cellar, "t", ("run_shell", {"command": "printf 123 > a.txt"})).artifact
    assert block == {"type": "file", "name": "a.txt", "mime_type": "text/plain", "size": 3}


def test_a_thread_has_its_own_settings_and_its_files_are_kept(ask):
    got = []

    async def on_files(thread_id, files):
        got.append((thread_id, files[-1].content))

    settings = {"env": lambda id: {"WHO": id}, "metadata": lambda id: {"user": id}}
    with CellarTools(save_artifacts=True, on_files=on_files, **settings) as cellar:
        assert [ask(cellar, name, WHO).content.strip() for name in ("ada", "bob")] == ["ada", "bob"]
        assert cellar.sandbox("bob").info().metadata["user"] == "bob"
        ask(cellar, "ada", REPORT)
        cellar.sandbox("ada").kill()
        assert cellar.sandbox("ada").read_artifact("report.pdf") == b"%PDF"
        assert cellar.sandbox("bob").list_artifacts() == []
    assert got == [("ada", b"%PDF")]


def test_an_unreachable_server_is_a_tool_error(ask):
    with serve("--preload", "json") as server:
        cellar = CellarTools(**server)
    with cellar:
        message = ask(cellar, "t", "1")
    assert message.status == "error" and "unavailable" in message.content and "Nothing was run" in message.content


def test_the_model_is_told_of_its_mistakes(ask):
    with CellarTools(limits={"code_bytes": 100}) as cellar:
        assert "Nothing was run" in ask(cellar, "t", "#" * 101).content
        assert "code" in ask(cellar, "t", ("run_python", {"source": "1"})).content
        assert ask(cellar, "t", ("run_python", {"code": "1", "thread_id": "other"})).content == "1"
        assert live_keys("langchain/") == ["langchain//t"]


def test_the_model_is_told_when_its_sandbox_has_expired(cellar, ask):
    cellar.sandbox("idle").renew(0.05)
    wait_for(lambda: not live_keys("langchain/"))
    assert "expired" in ask(cellar, "idle", "1").content


def test_the_tools_describe_packages_and_host_functions(cellar, ask):
    def stock(item: str) -> int:
        """Counts an item."""
        return len(item)

    python, shell = (convert_to_openai_tool(tool)["function"] for tool in cellar.tools)
    assert (python["name"], list(python["parameters"]["properties"])) == ("run_python", ["code"])
    assert (shell["name"], list(shell["parameters"]["properties"])) == ("run_shell", ["command"])
    assert "pandas" in python["description"]
    with CellarTools(functions=[stock]) as stocked:
        assert "stock(item: str): Counts an item." in stocked.tools[0].description
        assert ask(stocked, "t", "stock('tea')").content == "3"


def test_in_a_graph_and_alone(cellar):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(cellar.tools)).add_edge(START, "tools").compile()
    calls = [{"id": str(n), "name": "run_python", "args": {"code": f"v{n} = {n}"}} for n in range(4)]
    graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, thread("t"))
    assert cellar.tools[0].invoke("v0 + v1 + v2 + v3", thread("t")) == "6"


def test_closing_kills_only_its_own_sandboxes(shared):
    async def main():
        async with CellarTools(**shared) as cellar:
            await cellar.tools[0].ainvoke("1", thread("mine"))
            assert len(Sandbox.list_all(**shared)) == 2

    with CellarTools(**shared) as other:
        kept = other.sandbox("theirs")
        asyncio.run(main())
        assert [info.id for info in Sandbox.list_all(**shared)] == [kept.id]
    assert Sandbox.list_all(**shared) == []


def test_example():
    check_example("with_langchain.py")
