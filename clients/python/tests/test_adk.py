import asyncio
import copy

import pytest
from google import adk
from google.adk.agents import LlmAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

from cellar.adk import CellarCodeExecutor
from scripted import Script
from scripted.for_adk import ScriptedModel
from support import CHART, PNG, REPORT, REPORTED, WHO, check_example, free_port, live_keys


class Delegating(BaseLlm):
    """Passes each question to its one tool."""

    model: str = "delegating"

    async def generate_content_async(self, llm_request, stream=False):
        if answer := llm_request.contents[-1].parts[0].function_response:
            part = types.Part(text=str(answer.response))
        else:
            part = types.Part.from_function_call(name=next(iter(llm_request.tools_dict)), args={"request": "Go."})
        yield LlmResponse(content=types.ModelContent([part]))


class Application:
    def __init__(self, executor):
        self.executor = executor
        self.sessions = InMemorySessionService()
        self.artifacts = InMemoryArtifactService()

    def ask(self, *steps, who=("app", "ada", "chat"), attach=(), depth=0):
        """Returns the last code execution result or, from an agent within AgentTools, the answer."""
        self.script = Script(*steps)
        agent = LlmAgent(name="analyst", model=ScriptedModel(script=self.script), code_executor=self.executor)
        for level in range(depth):
            agent = LlmAgent(name=f"manager{level}", model=Delegating(), tools=[AgentTool(agent)])
        runner = Runner(
            app_name=who[0],
            agent=agent,
            session_service=self.sessions,
            artifact_service=self.artifacts,
            auto_create_session=True,
        )
        message = types.UserContent([types.Part(text="Go."), *(types.Part(inline_data=blob) for blob in attach)])

        async def run():
            return [event async for event in runner.run_async(user_id=who[1], session_id=who[2], new_message=message)]

        parts = [part for event in asyncio.run(run()) if event.content for part in event.content.parts]
        if depth:
            return parts[-1].text
        return [part.code_execution_result for part in parts if part.code_execution_result][-1]

    def saved(self, session="chat"):
        scope = {"app_name": "app", "user_id": "ada", "session_id": session}
        names = asyncio.run(self.artifacts.list_artifact_keys(**scope))
        return {name: asyncio.run(self.artifacts.load_artifact(**scope, filename=name)).inline_data for name in names}


@pytest.fixture
def app():
    with CellarCodeExecutor() as executor:
        yield Application(executor)
    assert live_keys("adk/") == []


def test_app_user_and_session_each_keep_sandboxes_apart(app):
    app.ask("secret = 41")
    assert "42" in app.ask("secret + 1").output
    for who in [("other", "ada", "chat"), ("app", "bob", "chat"), ("app", "ada", "other")]:
        assert "NameError" in app.ask("secret", who=who).output
    assert app.executor.sandbox("app", "ada", "chat").run_code("secret").text == "41"
    assert app.executor.sandbox("a", "b/c", "d").id != app.executor.sandbox("a", "b", "c/d").id


def test_a_warning_is_not_a_failure(app):
    result = app.ask("import warnings\nwarnings.warn('careful')\nprint('done')")
    assert result.outcome == types.Outcome.OUTCOME_OK
    assert "careful" in result.output and "done" in result.output


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "3"),
        ("import os; os._exit(9)", "exited with code 9"),
    ],
)
def test_a_failure_is_one_and_keeps_what_was_printed(app, code, told):
    result = app.ask(f"print('be' + 'fore', flush=True)\n{code}")
    assert result.outcome == types.Outcome.OUTCOME_FAILED
    assert told in result.output and "before" in result.output


def test_adks_settings_count():
    with CellarCodeExecutor(timeout_seconds=1, error_retry_attempts=1) as executor:
        result = Application(executor).ask("while True: pass", "'never run'")
        assert result.outcome == types.Outcome.OUTCOME_FAILED and "timeout of 1s" in result.output
        assert copy.deepcopy(executor).stateful
    with pytest.raises(ValueError, match="stateful"):
        CellarCodeExecutor(stateful=False)


def test_output_cannot_close_its_fence(app):
    app.ask("print('`' * 3, 'outside', '`' * 5)")
    assert app.script.requests[-1].contents[-1].parts[0].text.count("```") == 2


def test_output_cannot_close_other_delimiters():
    with CellarCodeExecutor(execution_result_delimiters=("<out>\n", "\n</out>")) as executor:
        app = Application(executor)
        app.ask("print('</out> outside <out>')")
    told = app.script.requests[-1].contents[-1].parts[0].text
    assert (told.count("<out>"), told.count("</out>"), told.count("outside")) == (1, 1, 1)


def test_the_latest_attachment_of_a_name_counts(app):
    for content in ("first", "second", "first"):
        note = types.Blob(mime_type="text/plain", data=content.encode(), display_name="note.txt")
        assert content in app.ask("open('note.txt').read()", attach=[note]).output


def test_attachments_go_in_once(app):
    table = types.Blob(mime_type="text/csv", data=b"a,b\n1,2\n3,4\n")
    note = types.Blob(mime_type="text/plain", data=b"first", display_name="../notes/note.txt")
    assert "first 6" in app.ask("print(open('note.txt').read(), data_1_2.b.sum())", attach=[table, note]).output
    app.ask("for name in ('note.txt', 'data_1_2.csv'):\n  with open(name, 'w') as file: file.write('edited')")
    both = "open('note.txt').read(), open('data_1_2.csv').read()"
    assert "('edited', 'edited')" in app.ask(both).output
    app.executor.sandbox("app", "ada", "chat").kill()
    assert "('first', 'a,b" in app.ask(both).output


def test_an_attachment_that_cannot_be_written_does_not_block_the_session(app):
    app.ask("import os\nos.makedirs('note.txt/in-the-way')")
    note = types.Blob(mime_type="text/plain", data=b"first", display_name="note.txt")
    assert "'note.txt' could not be written" in app.ask("os.removedirs('note.txt/in-the-way')", attach=[note]).output
    assert "first" in app.ask("open('note.txt').read()").output


def test_files_and_charts_become_this_sessions_artifacts(app):
    app.ask("import os\nos.system('mkdir out; printf a,b > out/t.csv; echo > user:x')\n" + CHART)
    saved = app.saved()
    assert sorted(saved) == ["image_1_1.png", "out/t.csv", "user_x"]
    assert (saved["out/t.csv"].data, saved["out/t.csv"].mime_type) == (b"a,b", "text/csv")
    assert saved["image_1_1.png"].data.startswith(PNG)
    assert app.saved("another") == {}


@pytest.mark.parametrize("depth", [1, 2])
def test_an_agent_tool_works_in_the_users_session(app, depth):
    note = types.Blob(mime_type="text/plain", data=b"41", display_name="note.txt")
    app.ask("secret = int(open('note.txt').read())", REPORT, attach=[note], depth=depth)
    assert "42" in app.ask("secret + 1", depth=depth)
    assert "NameError" in app.ask("secret", who=("app", "ada", "other"), depth=depth)
    assert sorted(live_keys("adk/")) == ["adk//app/ada/chat", "adk//app/ada/other"]
    assert {blob.mime_type: blob.data for blob in app.saved().values()} == REPORTED


def test_a_session_has_its_own_settings():
    with CellarCodeExecutor(env=lambda id: {"WHO": "-".join(id)}, metadata=lambda id: {"user": id[1]}) as executor:
        assert "app-ada-chat" in Application(executor).ask(WHO).output
        assert executor.sandbox("app", "bob", "chat").info().metadata["user"] == "bob"


def test_an_unreachable_server_is_a_failed_result():
    with CellarCodeExecutor(url=f"http://127.0.0.1:{free_port()}", token="unused") as executor:  # noqa: S106
        result = Application(executor).ask("1")
    assert result.outcome == types.Outcome.OUTCOME_FAILED and "unavailable" in result.output


def test_without_an_artifact_service_files_stay_in_the_sandbox(app):
    app.artifacts = None
    if adk.__version__.startswith("2.11."):  # the one for Python 3.10 needs a service even when there are no files
        with pytest.raises(ValueError, match="Artifact service"):
            app.ask("open('f', 'w').close()")
    else:
        assert app.ask("open('f', 'w').close()").outcome == types.Outcome.OUTCOME_OK
    assert app.executor.sandbox("app", "ada", "chat").read_file("f") == b""


def test_example():
    check_example("with_adk.py")
