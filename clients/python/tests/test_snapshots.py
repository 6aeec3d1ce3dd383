import pytest

from cellar import AsyncSandbox, CellarError, InvalidRequestError, Sandbox, SandboxGoneError
from support import Awaited, output_of, wait_for

STATE = "next(numbers), open('note').read(), seven()"


def seven() -> int:
    return 7


@pytest.fixture
def kind(request, loop):
    return Sandbox if request.node.callspec.params["make"] == "blocking" else Awaited(AsyncSandbox, loop)


def test_snapshots_rollbacks_forks_and_pauses(make, kind, loop):
    sandbox = make("saved", functions=[seven])
    sandbox.run_code("import socket\nnumbers = iter(range(9)); open('note', 'w').write('old'); held = socket.socket()")
    snapshot = sandbox.snapshot("before")
    assert (snapshot.name, snapshot.key, snapshot.sandbox) == ("before", "saved", sandbox.id)
    assert snapshot.size_bytes > 0 and snapshot.expires > snapshot.created and "socket" in str(snapshot.missing)

    sandbox.run_code("next(numbers); open('note', 'w').write('new')")
    sandbox.rollback("before")
    assert sandbox.info().state == "running"
    sandbox.pause()
    assert sandbox.info().state == "paused"
    forks = [fork if kind is Sandbox else Awaited(fork, loop) for fork in sandbox.fork(2)]
    copies = [sandbox, *forks, make(snapshot=snapshot.id, functions=[seven])]
    assert len({each.id for each in copies}) == 4
    for each in copies:
        assert each.run_code(STATE).text == "(0, 'old', 7)"

    second = sandbox.snapshot()
    kind.delete_snapshot(snapshot.id)
    assert kind.list_snapshots("saved") == [second] and kind.list_snapshots("another") == []
    for use in (sandbox.rollback, kind.delete_snapshot, lambda name: make(snapshot=name)):
        with pytest.raises(CellarError) as raised:
            use("before")
        assert raised.value.code == "snapshot_not_found"
    kind.erase("saved")
    assert kind.list_snapshots("saved") == []
    with pytest.raises(SandboxGoneError):
        sandbox.run_code("1")
    for fork in forks:
        assert fork.run_code(STATE).text == "(1, 'old', 7)"
        fork.kill()


def test_a_rollback_ends_commands_and_a_ttl_can_pause():
    with Sandbox(auto_pause=True) as sandbox:
        snapshot = sandbox.snapshot()
        command = sandbox.start("sleep 600")
        sandbox.rollback(snapshot.id)
        assert not command.is_running()
        sandbox.run_code("x = 6")
        sandbox.renew(0.2)
        wait_for(lambda: sandbox.info().state == "paused")
        assert sandbox.run_code("x * 7").text == "42"


def test_bad_arguments_are_refused(shared, tmp_path):
    with Sandbox() as sandbox:
        for wrong in ("", sandbox.snapshot()):
            for use in (sandbox.rollback, Sandbox.delete_snapshot, lambda name: Sandbox(snapshot=name)):
                with pytest.raises(ValueError, match="its id or its name"):
                    use(wrong)
        with pytest.raises(InvalidRequestError, match="1 to 1000"):
            sandbox.fork(0)
    with pytest.raises(ValueError, match="names the conversation"):
        Sandbox.erase(None)
    with pytest.raises(ValueError, match="state_dir"):
        Sandbox(state_dir=tmp_path, **shared)


def test_with_a_state_folder_a_sandbox_outlasts_its_process(tmp_path):
    def run(code):
        program = (
            f"from cellar import Sandbox\nprint(Sandbox('chat', state_dir={str(tmp_path)!r}).run_code({code!r}).text)"
        )
        return output_of("-c", program)

    assert run("numbers = iter(range(9)); next(numbers)") == "0\n"
    assert run("next(numbers)") == "1\n"
