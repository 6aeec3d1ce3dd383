import pytest

from cellar import AsyncCommand, CellarError
from support import Awaited, wait_for


@pytest.fixture
def plain(loop):
    """Makes an async command look like a blocking one."""
    return lambda command: Awaited(command, loop) if isinstance(command, AsyncCommand) else command


def test_a_background_command_is_fed_and_followed(sandbox, plain):
    sandbox.make_dir("in")
    line = "echo $A; basename $PWD; wc -c >&2; exit 3"
    command = plain(sandbox.start(line, cwd="in", env={"A": "a"}, stdin="12", keep_stdin=True))
    assert [(other.pid, other.line) for other in sandbox.list_commands()] == [(command.pid, line)]
    heard = []
    with pytest.raises(TimeoutError, match="still running"):
        command.wait(0.01)
    with pytest.raises(TimeoutError, match="still running"):
        command.wait(0.01, on_stdout=heard.append)
    assert command.is_running()
    command.write(b"\xff" * (3 << 20))
    command.close_stdin()
    with pytest.raises(CellarError, match="no more input"):
        command.write("late")
    result = command.wait(on_stdout=heard.append)
    assert ("".join(heard), result.stdout, result.exit_code) == ("a\nin\n", "a\nin\n", 3)
    assert int(result.stderr) == 2 + (3 << 20)
    assert sandbox.list_commands() == []


def test_a_command_is_found_again_after_its_end(sandbox, plain):
    command = plain(sandbox.start("echo done"))
    wait_for(lambda: not command.is_running())
    assert "done" in plain(sandbox.command(command.pid)).wait(for_model=True).model_text
    with pytest.raises(CellarError, match="no background command"):
        sandbox.command(1)


def test_a_kill_and_a_timeout_end_a_command(sandbox, plain):
    command = plain(sandbox.start("sleep 600"))
    assert sandbox.exec(f"kill -0 {command.pid}").ok
    command.kill()
    assert not sandbox.exec(f"kill -0 {command.pid}").ok
    assert command.wait().status == "cancelled"
    assert plain(sandbox.start("sleep 600", timeout=0.05)).wait().status == "timeout"


def test_a_command_from_before_a_reset_leaves_the_next_with_its_pid_alone(sandbox, plain):
    old = plain(sandbox.start("sleep 600"))
    sandbox.reset()
    new = plain(sandbox.start("sleep 600"))
    old.kill()
    assert new.is_running()
    assert not old.is_running()
    with pytest.raises(CellarError, match="was reset"):
        old.wait(0.01)
    new.kill()


def test_making_moving_and_describing(sandbox):
    sandbox.make_dir("/tmp/a/b")
    with pytest.raises(FileExistsError):
        sandbox.make_dir("/tmp/a")
    assert sandbox.exec("ln -s b link", cwd="/tmp/a").ok
    sandbox.move_file("/tmp/a", "c")
    assert (sandbox.stat_file("c").type, sandbox.stat_file("c/link").target) == ("directory", "b")
    with pytest.raises(FileNotFoundError):
        sandbox.stat_file("/tmp/a")
