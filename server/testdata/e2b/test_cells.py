import base64

import e2b
import pytest
from support import at_first_output


def test_output_arrives_while_the_cell_runs(sandbox):
    code = """
    import os, sys, time
    print("naïve ☃ 😀")
    print("careful", file=sys.stderr)
    while not os.path.exists("go"):
        time.sleep(0.01)
    'done'
    """
    execution = sandbox.run_code(code, on_stdout=at_first_output(sandbox.files.write, "go", ""))
    assert ("".join(execution.logs.stdout), "".join(execution.logs.stderr)) == ("naïve ☃ 😀\n", "careful\n")
    assert (execution.text, execution.execution_count, execution.error) == ("done", 1, None)


def test_an_exception_is_the_cells_error(sandbox):
    error = sandbox.run_code("{}['price']").error
    assert (error.name, error.value) == ("KeyError", "'price'")
    assert "{}['price']" in error.traceback


def test_a_crash_is_an_error_and_the_sandbox_lives_on(sandbox):
    assert sandbox.run_code("import os; os.kill(os.getpid(), 9)").error.name == "KernelError"
    assert sandbox.run_code("import os; os.getcwd()").text == "/home/user"


def test_rich_results(sandbox):
    code = """
    import matplotlib.pyplot as plt
    from IPython.display import Markdown
    plt.plot([1, 2])
    plt.show()
    display(Markdown("# Title"))
    display({"text/csv": "a,b"}, raw=True)
    {"z": [2**62 + 1, None], "a": float("nan")}
    """
    chart, title, table, value = sandbox.run_code(code).results
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")
    assert (title.markdown, table.extra) == ("# Title", {"text/csv": "a,b"})
    assert list(value.json.items()) == [("z", [2**62 + 1, None]), ("a", None)]
    assert [each.is_main_result for each in (chart, title, table, value)] == [False, False, False, True]


def test_a_frame_has_all_its_data_within_the_limit(sandbox):
    code = """
    import pandas as pd
    pd.DataFrame({"when": [pd.Timestamp("2026-01-05"), None], 7: [1.5, None], "n": pd.array([1, None], "Int64")})
    """
    small = sandbox.run_code(code).results[0]
    assert list(small.data.items()) == [("when", ["2026-01-05T00:00:00", None]), ("7", [1.5, None]), ("n", [1, None])]
    assert "<table" in small.html
    assert sandbox.run_code("pd.DataFrame({'n': range(50_000)})").results[0].data == {"n": list(range(50_000))}
    huge = sandbox.run_code("pd.DataFrame({'n': range(500_001)})").results[0]
    assert huge.data is None and huge.html
    assert "500,000 values" in huge.extra["cellar/omitted"]


def test_variables_last_for_one_cell(sandbox):
    code = "import os; {name: value for name, value in os.environ.items() if name == 'TOKEN' or 'E2B' in name}"
    assert sandbox.run_code(code, envs={"TOKEN": "t"}).results[0].json == {"TOKEN": "t"}
    assert sandbox.run_code(code).results[0].json == {}


def test_cells_start_at_home_and_stay_where_they_go(sandbox):
    sandbox.files.write("helper.py", "answer = 42")
    assert sandbox.run_code("import helper, os; os.chdir('/tmp'); helper.answer").text == "42"
    assert sandbox.run_code("os.getcwd()").text == "/tmp"


def test_contexts(sandbox):
    context = sandbox.create_code_context(cwd="/tmp")
    assert [(each.id, each.cwd) for each in sandbox.list_code_contexts()][2:] == [(context.id, "/tmp")]
    assert sandbox.run_code("import os; x = os.getcwd(); x", context=context).text == "/tmp"
    assert sandbox.run_code("x").error.name == "NameError"
    sandbox.restart_code_context(context)
    assert sandbox.run_code("import os; os.getcwd(), 'x' in dir()", context=context).text == "('/tmp', False)"
    sandbox.remove_code_context(context)
    assert len(sandbox.list_code_contexts()) == 2
    with pytest.raises(e2b.NotFoundException, match="no context"):
        sandbox.run_code("1", context=context)

    unused = sandbox.create_code_context(cwd="later")
    sandbox.restart_code_context(unused)
    assert "cannot start in /home/user/later" in sandbox.run_code("1", context=unused).error.value
    sandbox.files.make_dir("later")
    assert sandbox.run_code("import os; os.getcwd()", context=unused).text == "/home/user/later"


def test_a_client_that_gives_up_interrupts_its_cell_and_keeps_the_kernel(sandbox):
    sandbox.run_code("import time; x = 42")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("time.sleep(600)", timeout=0.5)
    assert sandbox.run_code("x", timeout=45).text == "42"


def test_a_kill_under_a_cell_is_no_success(sandbox):
    with pytest.raises(e2b.TimeoutException, match="sandbox was killed"):
        sandbox.run_code("print('begun'); import time; time.sleep(600)", on_stdout=at_first_output(sandbox.kill))


def test_other_languages_have_contexts_of_their_own(sandbox):
    sandbox.run_code("const word = await Promise.resolve('first')", language="js")
    assert sandbox.run_code("word", language="javascript").text == "first"
    assert sandbox.run_code("echo $A $PWD", language="bash", envs={"A": "1"}).logs.stdout == ["1 /home/user\n"]
    other = sandbox.create_code_context(language="js", cwd="/tmp")
    assert sandbox.run_code("typeof word + process.cwd()", context=other).text == "undefined/tmp"
    assert sandbox.run_code("word", context=other).error.name == "ReferenceError"
    sandbox.restart_code_context(other)
    sandbox.remove_code_context(other)
    assert sorted(each.language for each in sandbox.list_code_contexts()) == ["bash", "javascript", "python"]


def test_refusals_name_the_cause(sandbox):
    with pytest.raises(e2b.SandboxException, match='does not offer the language "java"'):
        sandbox.run_code("1", language="java")
    with pytest.raises(e2b.SandboxException, match='does not offer the language "go"'):
        sandbox.create_code_context(language="go")
    assert "limit of 4" in sandbox.run_code("#" * (5 << 20)).error.value
