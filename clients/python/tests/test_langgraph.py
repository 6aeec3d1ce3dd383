import asyncio

import pytest
from langchain.agents import AgentState, create_agent
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode

from cellar import CellarError, Sandbox
from cellar.langgraph import CellarState, CellarTools
from scripted import Script
from scripted.for_langchain import ScriptedModel

# Without pandas, a snapshot is small.
SERVER = {"flags": ["--preload", "json"]}
SHOW = "import os\nseen, sorted(os.listdir())"


class State(AgentState, CellarState):
    pass


class GraphState(MessagesState, CellarState):
    pass


@pytest.fixture
def cellar():
    with CellarTools(**SERVER) as cellar:
        yield cellar
        cellar.erase("t")


def thread(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def add(name):
    return f"seen = [*globals().get('seen', []), {name!r}]; open({name!r}, 'w').close()"


class Chat:
    def __init__(self, cellar, method="invoke", **settings):
        self.model, self.method, self.settings = ScriptedModel(script=Script()), method, settings
        self.agent = create_agent(self.model, cellar.tools, state_schema=State, checkpointer=InMemorySaver())

    def say(self, config, *steps):
        """Returns the last tool message's text, and the checkpoint that the turn ends at."""
        self.model.script.steps = list(steps)
        state = getattr(self.agent, self.method)({"messages": ["Go."]}, config, **self.settings)
        state = asyncio.run(state) if self.method == "ainvoke" else state
        said = [message for message in state["messages"] if isinstance(message, ToolMessage)][-1].content
        return said, self.agent.get_state(thread(config["configurable"]["thread_id"]))


@pytest.mark.parametrize(("method", "durability"), [("invoke", "async"), ("ainvoke", "exit")])
def test_each_branch_has_its_own_variables_and_files(cellar, method, durability):
    chat = Chat(cellar, method, durability=durability)
    _, first = chat.say(thread("t"), add("a"))
    cellar.sandbox("t").write_file("upload", "")
    _, second = chat.say(thread("t"), add("b"))
    said, edited = chat.say(first.config, add("c"), SHOW)
    assert said == "(['a', 'c'], ['a', 'c', 'upload'])"
    with CellarTools(**SERVER) as elsewhere:  # it remembers nothing, as in another process
        other = Chat(elsewhere, method)
        other.agent.checkpointer = chat.agent.checkpointer
        assert other.say(second.config, SHOW)[0] == "(['a', 'b'], ['a', 'b', 'upload'])"
    cellar.sandbox("t", edited.values).write_file("late", "")
    assert chat.say(edited.config, SHOW)[0] == "(['a', 'c'], ['a', 'c', 'late', 'upload'])"


def test_the_start_a_trimmed_thread_and_a_copied_one(cellar):
    chat = Chat(cellar)
    cellar.sandbox("t").write_file("upload", "")
    _, first = chat.say(thread("t"), add("a"), ("run_shell", {"command": "rm -rf /home/user/.cellar*"}))
    chat.agent.update_state(thread("t"), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("In short.")]})
    said, last = chat.say(thread("t"), add("b"), SHOW)
    assert said == "(['a', 'b'], ['a', 'b', 'upload'])"
    for name, point, seen in (("old", first, "['a']"), ("new", last, "['a', 'b']")):
        chat.agent.update_state(thread(name), point.values, as_node="model")
        assert chat.say(thread(name), "seen")[0] == seen
        cellar.erase(name)
    start = list(chat.agent.get_state_history(thread("t")))[-1]
    assert chat.say(start.config, add("z"), SHOW)[0] == "(['z'], ['upload', 'z'])"


def test_a_replayed_step_runs_each_of_its_calls_once(cellar):
    builder = StateGraph(GraphState).add_node("tools", ToolNode(cellar.tools)).add_edge(START, "tools")
    graph = builder.compile(checkpointer=InMemorySaver())
    calls = [{"id": name, "name": "run_python", "args": {"code": add(name)}} for name in "abc"]
    graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, thread("t"))
    before = next(each for each in graph.get_state_history(thread("t")) if each.next == ("tools",))
    cellar.sandbox("t").run_code("seen.append('stray')")
    graph.invoke(None, before.config)
    assert cellar.sandbox("t").run_code("sorted(seen)").text == "['a', 'b', 'c']"


def test_a_call_that_is_run_again_alone_says_what_that_undid(cellar):
    calls = [{"id": name, "name": "run_python", "args": {"code": add(name)}} for name in "ab"]

    def resumed(state, config):
        for some in (calls, calls[1:]):
            outcome = ToolNode(cellar.tools).invoke({**state, "messages": [AIMessage("", tool_calls=some)]}, config)
        return outcome

    builder = StateGraph(GraphState).add_node("tools", resumed).add_edge(START, "tools")
    messages = builder.compile(checkpointer=InMemorySaver()).invoke({"messages": []}, thread("t"))["messages"]
    assert "undid its other calls" in messages[-1].content
    assert cellar.sandbox("t").run_code("seen").text == "['b']"


def test_a_point_that_is_no_longer_kept_is_never_taken_for_another(cellar):
    chat = Chat(cellar)
    _, first = chat.say(thread("t"), add("a"))
    _, second = chat.say(thread("t"), add("b"))

    def delete_snapshots():
        for snapshot in Sandbox.list_snapshots("langchain//t", **SERVER):
            Sandbox.delete_snapshot(snapshot.id, **SERVER)

    delete_snapshots()
    said, _ = chat.say(first.config, "seen")
    assert "no longer kept" in said and "NameError" in said
    delete_snapshots()
    with pytest.raises(CellarError, match="no longer kept"):
        cellar.sandbox("t", second.values)


def test_a_full_disk_or_store_does_not_stop_the_thread(caplog):
    with CellarTools(flags=["--preload", "json", "--state-quota", "1MiB"], limits={"disk_bytes": 8 << 20}) as cellar:
        fill = ("run_shell", {"command": "cat /dev/zero > full; cat /dev/zero > ~/full"})
        assert Chat(cellar).say(thread("t"), "x = 6", fill, "x * 7")[0] == "42"
    assert "not be able to come back" in caplog.text


def test_the_state_is_required_and_hidden_from_the_model(cellar):
    assert list(convert_to_openai_tool(cellar.tools[0])["function"]["parameters"]["properties"]) == ["code"]
    with pytest.raises(ValueError, match="CellarState"):
        create_agent(ScriptedModel(script=Script("1")), cellar.tools).invoke({"messages": ["Go."]}, thread("t"))
