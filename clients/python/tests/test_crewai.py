import asyncio
import contextvars

import pytest
from crewai import Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.flow.flow import Flow, start

from cellar.crewai import CellarTools
from scripted import ANSWER, Script
from scripted.for_crewai import ScriptedModel
from support import REPORT, REPORTED, WHO, check_example, live_keys, serve, wait_for

COUNT = "n = globals().get('n', 0) + 1\nn"


@pytest.fixture
def cellar():
    with CellarTools() as cellar:
        yield cellar


def agent(cellar, *steps, native=True):
    model = ScriptedModel(model="scripted", script=Script(*steps), native=native)
    return Agent(role="Analyst", goal="Count", backstory="Exact.", llm=model, tools=cellar.tools, max_retry_limit=0)


def crew(analyst, tasks=1, **settings):
    tasks = [Task(description=f"Task {n}.", expected_output="Text", agent=analyst) for n in range(tasks)]
    return Crew(agents=[analyst], tasks=tasks, **settings)


def wait_until_cleaned_up():
    wait_for(lambda: not live_keys("crewai/"))


@pytest.mark.parametrize("native", [True, False])
def test_tasks_share_a_sandbox_that_ends_with_the_kickoff(cellar, native):
    shell = ("run_shell", {"command": "echo 41 > n.txt"})
    analyst = agent(cellar, shell, "x = int(open('n.txt').read())", ANSWER, "x + 1", native=native)
    assert crew(analyst, tasks=2).kickoff().raw == "42"
    wait_until_cleaned_up()


def test_each_kickoff_starts_afresh_and_nothing_is_cached(cellar):
    team = crew(agent(cellar, COUNT, COUNT, ANSWER, COUNT, ANSWER, COUNT, ANSWER, COUNT), cache=True)
    assert [team.kickoff().raw, team.kickoff().raw] == ["2", "1"]
    assert [output.raw for output in team.kickoff_for_each([{}, {}])] == ["1", "1"]


def test_crews_run_at_once(cellar):
    async def main():
        return await asyncio.gather(*(crew(agent(cellar, f"me = {n}", "me")).akickoff() for n in range(3)))

    assert [output.raw for output in asyncio.run(main())] == ["0", "1", "2"]
    wait_until_cleaned_up()


def test_an_agent_alone(cellar):
    assert agent(cellar, COUNT, COUNT).kickoff("Count.").raw == "2"
    wait_until_cleaned_up()


def test_crews_in_a_flow_are_apart_and_end_with_it(cellar):
    class Both(Flow):
        @start()
        def run(self):
            answers = [crew(agent(cellar, COUNT)).kickoff().raw for _ in range(2)]
            crewai_event_bus.flush()
            return answers, len(live_keys("crewai/"))

    assert Both().kickoff() == (["1", "1"], 2)
    wait_until_cleaned_up()


@pytest.mark.filterwarnings("ignore:A function callback cannot be saved")
def test_callbacks_move_files(cellar):
    seen = []

    def before(inputs):
        cellar.sandbox().write_file("in.txt", "given")
        return inputs

    def after(output):
        crewai_event_bus.flush()
        seen.extend([cellar.sandbox().read_file("out.txt"), cellar.sandbox().info().limits["ttl_seconds"]])
        return output

    analyst = agent(cellar, ("run_shell", {"command": "cp in.txt out.txt"}))
    crew(analyst, before_kickoff_callbacks=[before], after_kickoff_callbacks=[after]).kickoff()
    assert seen == [b"given", 60]


@pytest.mark.filterwarnings("ignore:A function callback cannot be saved")
@pytest.mark.parametrize("in_a_flow", [False, True])
def test_a_failed_kickoff_cleans_up(cellar, in_a_flow):
    def fail(_):
        raise LookupError(f"{len(live_keys('crewai/'))} live")

    team = crew(agent(cellar, COUNT), task_callback=fail)

    class Failing(Flow):
        @start()
        def run(self):
            team.kickoff()

    with pytest.raises(LookupError, match="1 live"):
        (Failing() if in_a_flow else team).kickoff()
    wait_until_cleaned_up()


def test_a_conversation_outlasts_kickoffs():
    user = contextvars.ContextVar("user")
    with CellarTools(conversation=user.get) as cellar:
        answers = []
        for name in ["ada", "bob", "ada"]:
            user.set(name)
            answers.append(crew(agent(cellar, COUNT)).kickoff().raw)
        assert answers == ["1", "1", "2"]
        assert cellar.sandbox("bob").run_code("n").text == "1"
    assert live_keys("crewai/") == []


def test_a_conversation_has_its_own_settings_and_hands_over_its_files():
    got = {}
    with CellarTools(conversation=lambda: "ada", env=lambda id: {"WHO": id}, on_files=got.__setitem__) as cellar:
        assert crew(agent(cellar, REPORT, WHO)).kickoff().raw.strip() == "ada"
    assert {file.mime_type: file.content for file in got["ada"]} == REPORTED


@pytest.mark.parametrize("native", [True, False])
def test_an_unreachable_server_is_a_tool_failure(native):
    with serve("--preload", "json") as server:
        cellar = CellarTools(**server)
    output = crew(agent(cellar, "1", native=native)).kickoff()
    assert "unavailable" in output.raw
    assert [record.tool_name for record in output.tasks_output[0].tool_failures] == ["run_python"]


def test_a_call_outside_a_kickoff_is_refused(cellar):
    with pytest.raises(ValueError, match="none is under way"):
        cellar.tools[0].run(code="1")


def test_example():
    check_example("with_crewai.py")
