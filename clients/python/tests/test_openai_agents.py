import asyncio
import base64
from types import SimpleNamespace

import pytest
from agents import Agent, Runner, UserError

from cellar.openai_agents import CellarTools
from scripted import Script
from scripted.for_openai_agents import scripted_model
from support import CHART, PNG, check_example, live_keys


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


@pytest.mark.parametrize("arguments", [{}, {"code": 5}, []])
def test_the_model_is_told_of_malformed_arguments(cellar, arguments):
    assert "needs a string named code" in ask(cellar, "t", ("run_python", arguments))


def test_example():
    check_example("with_openai_agents.py")
