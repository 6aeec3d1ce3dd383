import e2b
import pytest
from support import wait_for


def test_output_exit_code_folder_and_variables(sandbox):
    sandbox.files.make_dir("it's here")
    done = sandbox.commands.run("pwd; echo $A >&2", cwd="it's here", envs={"A": "☃"})
    assert (done.stdout, done.stderr, done.exit_code) == ("/home/user/it's here\n", "☃\n", 0)
    with pytest.raises(e2b.CommandExitException) as failed:
        sandbox.commands.run("echo out; exit 3")
    assert (failed.value.exit_code, failed.value.stdout) == (3, "out\n")
    with pytest.raises(e2b.InvalidArgumentException, match="cwd .* does not exist"):
        sandbox.commands.run("true", cwd="nowhere")


def test_long_output_comes_whole(sandbox):
    assert sandbox.commands.run("seq 500000").stdout == "".join(f"{n}\n" for n in range(1, 500001))


def test_a_timeout_stops_the_command(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 600", timeout=0.5)
    wait_for(lambda: not sandbox.commands.list())


def test_input(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    sandbox.commands.send_stdin(cat.pid, "one ")
    cat.send_stdin(b"two")
    cat.close_stdin()
    assert cat.wait().stdout == "one two"
    assert sandbox.commands.run("cat").stdout == ""
    deaf = sandbox.commands.run("sleep 600", background=True)
    with pytest.raises(e2b.InvalidArgumentException, match="takes no input"):
        deaf.send_stdin("x")
    deaf.disconnect()


def test_a_background_command_outlasts_its_client(sdk, sandbox):
    first = sandbox.commands.run("read name; echo hello $name", background=True, stdin=True, timeout=0, envs={"A": "b"})
    first.disconnect()
    other = sdk.connect(sandbox.sandbox_id)
    [listed] = other.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs) == (first.pid, "read name; echo hello $name", {"A": "b"})
    second = other.commands.connect(first.pid)
    second.send_stdin("ann\n")
    assert second.wait().stdout == "hello ann\n"
    with pytest.raises(e2b.NotFoundException):
        other.commands.connect(999999)


def test_kill(sandbox):
    sleeper = sandbox.commands.run("trap '' INT TERM; sleep 600", background=True)
    assert sandbox.commands.run(f"kill -0 {sleeper.pid}").exit_code == 0
    assert sleeper.kill()
    assert not sandbox.commands.kill(sleeper.pid)
    with pytest.raises(e2b.CommandExitException):
        sleeper.wait()


def test_a_kill_of_the_sandbox_is_not_the_commands_end(sandbox):
    sleeper = sandbox.commands.run("sleep 600", background=True)
    sandbox.kill()
    with pytest.raises(e2b.TimeoutException, match="sandbox was killed"):
        sleeper.wait()


def test_streamed_input_and_another_shell():
    with e2b.Sandbox.create() as sandbox:
        if not hasattr(sandbox.commands, "stream_input"):
            pytest.skip("the SDK for this Python has neither")
        cat = sandbox.commands.run('echo "$0\'s"; cat', background=True, stdin=True, shell=["/bin/sh", "-c"])
        sandbox.commands.stream_input(cat.pid, ["one ", b"two"])
        cat.close_stdin()
        assert cat.wait().stdout == "/bin/sh's\none two"
