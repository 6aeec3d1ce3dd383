import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellar import AsyncKernel, AsyncSandbox, InvalidRequestError, Kernel, Sandbox
from cellar._execution import EventParser
from support import CHART, PATIENCE, PNG, PROJECT, output_of

FOREVER = "import time\nprint('started', flush=True)\ntime.sleep(600)"


def test_a_chart_has_its_series_on_request(sandbox):
    assert sandbox.run_code(CHART).results[0].chart is None
    (shown,) = sandbox.run_code(CHART, charts=True).results
    assert shown.png and shown.chart["elements"] == [{"label": "Line 0", "points": [[0, 1], [1, 2]]}]


def test_a_cell_names_its_language(sandbox):
    sandbox.run_code("x=7", language="bash")
    assert sandbox.run_code("echo $x", language="bash").stdout == "7\n"
    sandbox.kernel("bash:default").restart()
    assert sandbox.run_code("echo $x", language="bash").stdout == "\n"


def test_a_cell_gives_its_output_and_keeps_its_variables(sandbox):
    first = sandbox.run_code("import sys\nx = 6\nprint('out')\nprint('err', file=sys.stderr)")
    assert (first.ok, first.stdout, first.stderr, first.text, first.error) == (
        True,
        "out\n",
        "err\n",
        None,
        None,
    )
    second = sandbox.run_code("x * 7")
    assert (second.text, second.results[0].text, second.cell) == ("42", "42", 2)


def test_an_exception_is_a_result(sandbox):
    result = sandbox.run_code("print('before')\n{}['k']", for_model=True)
    assert (result.ok, result.status, result.stdout) == (False, "error", "before\n")
    assert (result.error.name, result.error.message) == ("KeyError", "'k'")
    assert "{}['k']" in result.error.traceback
    assert "before" in result.model_text and "KeyError" in result.model_text


def test_tables_and_charts(sandbox):
    table = sandbox.run_code("import pandas\npandas.DataFrame({'a': [1]})").results[0]
    assert "<table" in table.html and table.png is None
    assert sandbox.run_code(CHART).results[0].png.startswith(PNG)


def test_a_timeout_keeps_the_variables(sandbox):
    sandbox.run_code("x = 1")
    result = sandbox.run_code(FOREVER, timeout=0.2)
    assert (result.status, result.state) == ("timeout", "kept") and "timeout" in result.hint
    assert sandbox.run_code("x").text == "1"


def test_a_crash_goes_back_to_the_checkpoint(sandbox):
    sandbox.run_code("x = 1", checkpoint=True)
    result = sandbox.run_code("import os\nx = 2\nos.kill(os.getpid(), 9)")
    assert (result.status, result.state, result.recovery.after_cell) == ("crashed", "restored", 1)
    assert sandbox.run_code("x").text == "1"


def test_commands(sandbox):
    result = sandbox.exec("cat; echo $WORD >&2; exit 3", stdin="fed", env={"WORD": "hi"})
    assert (result.status, result.exit_code, result.stdout, result.stderr) == ("error", 3, "fed", "hi\n")
    assert sandbox.exec("true").exit_code == 0


def test_kernels_share_files_and_not_variables(sandbox):
    other = sandbox.kernel("other")
    sandbox.run_code("from pathlib import Path\nx = Path('f').write_text('shared')")
    assert other.run_code("x").error.name == "NameError"
    assert other.run_code("y = open('f').read()\ny").text == "'shared'"
    assert sorted(sandbox.list_kernels()) == ["default", "other"]
    other.checkpoint()
    other.restart()
    assert other.run_code("y").error.name == "NameError"
    other.close()
    assert sandbox.list_kernels() == ["default"]
    assert sandbox.run_code("x").text == "6"


def test_output_streams_while_the_cell_runs_and_it_can_be_interrupted(sandbox):
    started = threading.Event()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sandbox.run_code, FOREVER, on_stdout=lambda _: started.set())
        assert started.wait(PATIENCE)
        sandbox.interrupt()
        assert running.result().status == "cancelled"


def test_streams_carry_every_kind_of_output(sandbox):
    text = "é\u2028\x85\r\n\ndata: 😀" * 20_000
    out, err, shown = [], [], []

    async def on_result(display):
        await asyncio.sleep(0.001)
        shown.append(display.text)

    code = f"import sys\nsys.stdout.write({text!r})\nsys.stderr.write('e')\ndisplay(1)\n2"
    result = sandbox.run_code(code, on_stdout=out.append, on_stderr=err.append, on_result=on_result)
    assert "".join(out) == result.stdout == text
    assert (err, shown) == (["e"], ["1", "2"])


def test_streams_carry_updates_and_clears(sandbox):
    seen = []
    code = "from IPython.display import clear_output\nprint(0)\nclear_output()\ndisplay(1, display_id='a').update(2)"
    result = sandbox.run_code(
        code, on_clear=lambda: seen.append("clear"), on_result=lambda d: seen.append((d.text, d.display_id, d.update))
    )
    assert seen == ["clear", ("1", "a", False), ("2", "a", True)]
    assert (result.stdout, [display.text for display in result.results]) == ("", ["2"])


def test_events_may_be_split_anywhere():
    stream = b': ping\n\nevent: stdout\ndata: {"text":"\xc3\xa9"}\n\nevent: result\ndata: {}\n\n'
    for size in range(1, len(stream)):
        parser = EventParser()
        events = [event for i in range(0, len(stream), size) for event in parser.feed(stream[i : i + size])]
        assert events == [("stdout", b' {"text":"\xc3\xa9"}'), ("result", b" {}")]


def test_a_failing_callback_stops_the_cell_and_keeps_the_kernel(sandbox):
    with pytest.raises(ZeroDivisionError):
        sandbox.run_code("x = 1\n" + FOREVER, on_stdout=lambda _: 1 / 0)
    assert sandbox.run_code("x").text == "1"


def test_cancelling_a_task_stops_the_cell_and_keeps_the_kernel():
    async def main():
        async with AsyncSandbox(timeout=60) as sandbox:
            started = asyncio.Event()
            task = asyncio.create_task(sandbox.run_code(FOREVER, on_stdout=lambda _: started.set()))
            await started.wait()
            task.cancel()
            return await asyncio.wait_for(sandbox.run_code("time.__name__"), 50)

    assert asyncio.run(main()).text == "'time'"


def test_an_async_sandbox_outlives_a_loop_and_a_blocking_one_works_inside_one():
    sandbox = asyncio.run(AsyncSandbox.create())
    asyncio.run(sandbox.run_code("x = 5"))

    async def main():
        with Sandbox.connect(sandbox.id) as blocking:
            return blocking.run_code("x").text

    assert asyncio.run(main()) == "5"


def test_bad_arguments_name_the_fault_and_lose_nothing(make):
    sandbox = make(limits={"code_bytes": 100})
    sandbox.run_code("x = 1")
    with pytest.raises(InvalidRequestError, match="100"):
        sandbox.run_code("#" * 101)
    with pytest.raises(InvalidRequestError, match="kernel name"):
        sandbox.kernel("..").close()
    with pytest.raises(TypeError, match="timeuot"):
        sandbox.run_code("1", timeuot=1)
    for timeout in (0, -1, float("nan"), "5s"):
        with pytest.raises(ValueError, match="seconds"):
            sandbox.run_code("1", timeout=timeout)
    assert sandbox.run_code("x # \ud83d").text == "1"


@pytest.mark.parametrize(("blocking", "asynchronous"), [(Sandbox, AsyncSandbox), (Kernel, AsyncKernel)])
def test_both_clients_have_the_same_methods(blocking, asynchronous):
    names = {name for name in vars(asynchronous) if not name.startswith("_")} - {"create"}
    assert names == {name for name in vars(blocking) if not name.startswith("_")}
    assert not any(inspect.iscoroutinefunction(getattr(blocking, name)) for name in names)


def test_example():
    assert output_of("-W", "error", PROJECT / "examples/quickstart.py") == "Total: 9.0\nLines: 3\n"
