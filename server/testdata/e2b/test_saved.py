import e2b
import pytest
from e2b_code_interpreter import Sandbox
from support import new_key, own_api, serve, wait_for

PAUSED, RUNNING = e2b.SandboxState.PAUSED, e2b.SandboxState.RUNNING


def listed(sdk, *states, **options):
    query = e2b.SandboxQuery(state=list(states) or None)
    return [each.sandbox_id for each in sdk.list(query=query, **options).next_items()]


def test_a_paused_sandbox_waits_for_connect_and_has_kept_everything(sdk, sandbox):
    sandbox.run_code("numbers = (n * n for n in range(9)); next(numbers); next(numbers)")
    sandbox.files.write("note", "kept")
    command = sandbox.commands.run("head -n 1 >heard", background=True, stdin=True, timeout=0)
    assert (sandbox.pause(), sandbox.pause()) == (True, False)

    info = sandbox.get_info()
    assert info.state == PAUSED and (info.paused_expires_at - info.started_at).days >= 29
    assert not sandbox.is_running()
    assert sandbox.sandbox_id in set(listed(sdk)) & set(listed(sdk, PAUSED)) - set(listed(sdk, RUNNING))
    with pytest.raises(Exception, match="paused: connect"):
        sandbox.files.read("note")
    with pytest.raises(e2b.SandboxNotFoundException):
        sandbox.set_timeout(60)
    with pytest.raises(e2b.SandboxException, match="does not offer saving files alone"):
        sandbox.connect(on_resume="reboot")

    sandbox.connect(timeout=100)
    info = sandbox.get_info()
    assert (info.state, info.paused_expires_at) == (RUNNING, None)
    assert (sandbox.run_code("next(numbers)").text, sandbox.files.read("note")) == ("4", "kept")
    assert sandbox.get_info().end_at == info.end_at
    sandbox.commands.send_stdin(command.pid, "still here\n")
    wait_for(lambda: sandbox.files.read("heard") == "still here\n")


@pytest.mark.parametrize("auto_resume", [False, True])
def test_a_timeout_can_pause(auto_resume):
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": auto_resume}) as sandbox:
        sandbox.run_code("total = 42")
        sandbox.set_timeout(1)
        wait_for(lambda: sandbox.get_info().state == PAUSED)
        assert sandbox.get_info().lifecycle == {
            "on_timeout": "pause",
            "auto_resume": auto_resume,
            "paused_retention": None,
        }
        if not auto_resume:
            assert not sandbox.is_running()
            sandbox.connect()
        assert sandbox.run_code("total").text == "42"
        info = sandbox.get_info()
        assert info.state == RUNNING and (info.end_at - info.started_at).total_seconds() > 300


def test_a_sandbox_of_cellars_own_resumes_at_any_use():
    with Sandbox.connect(own_api("POST", "/v1/sandboxes")["id"]) as sandbox:
        sandbox.run_code("total = 42")
        sandbox.pause()
        assert not sandbox.is_running()
        assert sandbox.run_code("total").text == "42"


def test_a_snapshot_is_a_template(sdk, make, sandbox):
    name = "team/" + new_key()
    context = sandbox.create_code_context(cwd="/tmp")
    sandbox.run_code("total = 1", context=context)
    first = sandbox.create_snapshot()
    older = sandbox.create_snapshot(name)
    sandbox.run_code("total = 2", context=context)
    newer = sandbox.create_snapshot(name)
    assert (first.names, newer.names) == ([], [name])

    for template, total in [(first.snapshot_id, "1"), (name, "2"), (name + ":default", "2")]:
        copy = make(template)
        assert copy.run_code("total", context=context).text == total
        assert [each.cwd for each in copy.list_code_contexts()] == ["/home/user", "/home/user", "/tmp"]

    pages = sandbox.list_snapshots(limit=2)
    assert (pages.next_items(), pages.next_items(), pages.has_next) == ([newer, older], [first], False)
    assert copy.list_snapshots().next_items() == []
    assert sdk.list_snapshots(name=name).next_items() == [newer, older]
    assert [sdk.delete_snapshot(each) for each in (name, older.snapshot_id, first.snapshot_id)] == [True, False, True]
    with pytest.raises(e2b.SandboxException, match="no template"):
        make(name)
    assert copy.run_code("total + 1", context=context).text == "3"


def test_forks_have_their_own_state_and_timeout():
    with Sandbox.create(metadata={"user": "ann"}, timeout=900) as source:
        source.run_code("seen = ['source']")
        forks = source.fork(count=2, timeout=60)
    for number, fork in enumerate(forks):
        with fork:
            assert fork.run_code(f"seen.append({number}); seen").text == f"['source', {number}]"
            info = fork.get_info()
            assert info.metadata == {"user": "ann"} and (info.end_at - info.started_at).total_seconds() < 300


def test_a_client_goes_on_after_a_restart(tmp_path):
    flags = "--state-dir", str(tmp_path / "state")
    with serve(*flags) as options:
        sandbox, paused, paused_later, brief = (Sandbox.create(timeout=600, **options) for _ in range(4))
        used, unused = sandbox.create_code_context(cwd="/tmp"), sandbox.create_code_context(cwd="/workspace")
        sandbox.run_code("total = 42", context=used)
        sandbox.files.write("note", "kept")
        paused.run_code("total = 7")
        paused.pause()
        end = sandbox.get_info().end_at
        brief.set_timeout(1)
    with serve(*flags, again=options):
        wait_for(lambda: not brief.is_running())
        assert set(listed(Sandbox, RUNNING, **options)) == {sandbox.sandbox_id, paused_later.sandbox_id}
        assert sandbox.is_running() and sandbox.get_info().end_at == end
        assert sandbox.run_code("total", context=used).text == "42"
        assert sandbox.run_code("import os; os.getcwd()", context=unused).text == "/workspace"
        assert sandbox.run_code("open('note').read()").text == "kept"
        assert sandbox.get_info().end_at == end
        assert not paused.is_running()
        assert paused.connect().run_code("total").text == "7"
        assert paused_later.pause()
    with serve(*flags, again=options):
        assert listed(Sandbox, PAUSED, **options) == [paused_later.sandbox_id]
        with pytest.raises(e2b.SandboxNotFoundException):
            brief.connect()
