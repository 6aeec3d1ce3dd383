import asyncio
import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIProvider, RunConfig, Runner, ToolCallOutputItem, UserError
from openai import AsyncOpenAI

from cellar.openai_agents import CellarTools
from scripted import Script
from scripted.for_openai_agents import scripted_model
from support import CHART, PNG, REPORT, REPORTED, WHO, check_example, contents, live_keys, serve


@pytest.fixture
def cellar():
    with CellarTools() as cellar:
        yield cellar
    assert live_keys("openai-agents/") == []


async def output(cellar, context, *steps):
    """Returns the last tool output, as the model got it."""
    script = Script(*steps)
    await Runner.run(Agent(name="a", model=scripted_model(script), tools=cellar.tools), "Go.", context=context)
    return script.requests[-1].input[-1]["output"]


def ask(cellar, conversation, *steps):
    return asyncio.run(output(cellar, {"conversation_id": conversation}, *steps))


def test_each_conversation_has_its_own_sandbox(cellar):
    ask(cellar, "ada", "secret = 41", ("run_shell", {"command": "echo note > mine.txt"}))
    assert asyncio.run(output(cellar, SimpleNamespace(conversation_id="ada"), "secret + 1")) == "42"
    assert "NameError" in ask(cellar, "bob", "secret")
    assert cellar.sandbox("ada").read_file("mine.txt") == b"note\n"
    assert cellar.sandbox("bob").list_files() == []


def test_conversations_run_at_once():
    async def main():
        async with CellarTools(conversation=lambda user: user) as cellar:
            return await asyncio.gather(*(output(cellar, n, f"me = {n}", "me") for n in range(6)))

    assert asyncio.run(main()) == list("012345")


def test_a_run_without_a_conversation_is_refused(cellar):
    with pytest.raises(UserError, match="conversation_id"):
        asyncio.run(output(cellar, None, "1"))
    with CellarTools(conversation=lambda _: None) as careless, pytest.raises(UserError, match="None"):
        ask(careless, "ada", "1")
    assert live_keys("openai-agents/") == []


def test_the_model_sees_charts_unless_that_is_turned_off(cellar):
    text, image = ask(cellar, "t", CHART)
    assert (text["type"], image["type"]) == ("input_text", "input_image")
    assert base64.b64decode(image["image_url"].removeprefix("data:image/png;base64,")).startswith(PNG)
    text, *shown = ask(cellar, "t", "for n in range(9):\n  plt.figure(figsize=(1, 1)).gca()\n  plt.show()")
    assert len(shown) == 8 and "left out" in text["text"]
    forged = "class Forged:\n  def _repr_png_(self): return b'not a picture'\nForged()"
    assert isinstance(ask(cellar, "t", forged), str)
    with CellarTools(show_images=False) as blind:
        assert isinstance(ask(blind, "other", CHART), str)


def custom_data(cellar, *steps):
    agent = Agent(name="a", model=scripted_model(Script(*steps)), tools=cellar.tools)
    run = asyncio.run(Runner.run(agent, "Go.", context={"conversation_id": "t"}))
    return [item.custom_data for item in run.new_items if isinstance(item, ToolCallOutputItem)]


def test_the_application_gets_files_rich_displays_and_the_status(cellar):
    report, failure = custom_data(cellar, REPORT, "1 / 0")
    assert (report["status"], contents(report["files"])) == ("ok", REPORTED)
    assert failure == {"status": "error", "files": []}


def test_a_conversation_has_its_own_settings():
    with CellarTools(env=lambda id: {"WHO": id}) as cellar:
        assert [ask(cellar, name, WHO).strip() for name in ("ada", "bob")] == ["ada", "bob"]


def test_an_unreachable_server_is_a_tool_error():
    with serve("--preload", "json") as server:
        cellar = CellarTools(**server)
    assert "unavailable" in ask(cellar, "t", "1")
    assert custom_data(cellar, "1")[0]["status"] == "error"


@pytest.fixture
def chat_server():
    """Asks for two charts at once, and then answers."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"])
            function = {"name": "run_python", "arguments": json.dumps({"code": CHART})}
            calls = [{"id": id, "type": "function", "function": function} for id in "ab"]
            message = {"role": "assistant", **({"tool_calls": calls} if len(requests) == 1 else {"content": "Done."})}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"id": "c", "choices": [{"index": 0, "message": message}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield AsyncOpenAI(base_url=f"http://127.0.0.1:{server.server_port}", api_key="unused"), requests
        server.shutdown()


@pytest.mark.parametrize("by_name", [False, True])
def test_a_chat_completions_model_sees_charts(cellar, chat_server, by_name):
    client, requests = chat_server
    filtered = []

    def own_filter(call):
        filtered.append(call)
        return call.model_data

    provider = OpenAIProvider(openai_client=client, use_responses=False)
    config = RunConfig(model_provider=provider, call_model_input_filter=own_filter) if by_name else None
    agent = Agent(name="a", model="m" if by_name else OpenAIChatCompletionsModel("m", client), tools=cellar.tools)
    asyncio.run(Runner.run(agent, "Go.", context={"conversation_id": "t"}, run_config=config))
    assert [message["role"] for message in requests[-1]] == ["user", "assistant", "tool", "tool", "user"]
    assert [part["type"] for part in requests[-1][-1]["content"]] == ["text", "image_url", "image_url"]
    assert len(filtered) == (2 if by_name else 0)


@pytest.mark.parametrize("arguments", [{}, {"code": 5}, []])
def test_the_model_is_told_of_malformed_arguments(cellar, arguments):
    assert "needs a string named code" in ask(cellar, "t", ("run_python", arguments))


def test_example():
    check_example("with_openai_agents.py")
