"""smolagents' own E2B executor, which is why Cellar has no adapter for it."""

from e2b import Sandbox
from smolagents import ChatMessage, CodeAgent, Model, Tool


class Scripted(Model):
    def __init__(self, *cells):
        super().__init__(model_id="scripted")
        self.cells = list(cells)

    def generate(self, messages, **settings):
        return ChatMessage("assistant", f"<code>\n{self.cells.pop(0)}\n</code>")


class Double(Tool):
    name = "double"
    description = "Doubles a number."
    inputs = {"number": {"type": "integer", "description": "Any."}}
    output_type = "integer"

    def forward(self, number):
        return 2 * number


def agent(*cells, **options):
    return CodeAgent([Double()], Scripted(*cells), executor_type="e2b", verbosity_level=-1, **options)


def test_variables_tools_errors_and_the_final_answer():
    cells = "x = double(start)\nprint('x is', x)", "1 / 0", "final_answer({'x': x, 'pair': (1, b'2')})"
    with agent(*cells) as analyst:
        assert analyst.run("Go.", additional_args={"start": 21}) == {"x": 42, "pair": (1, b"2")}
        sandbox_id = analyst.python_executor.sandbox.sandbox_id
    _, printed, failed, _ = analyst.memory.steps
    assert "x is 42" in printed.observations and "ZeroDivisionError" in str(failed.error)
    assert sandbox_id not in [info.sandbox_id for info in Sandbox.list().next_items()]


def test_a_chart_can_be_the_answer():
    chart = "import matplotlib.pyplot as plt, PIL.Image\nplt.plot([1, 2])\nplt.savefig('chart.png')"
    with agent(chart, "final_answer(PIL.Image.open('chart.png'))") as analyst:
        assert analyst.run("Go.").to_raw().size == (640, 480)


def test_imports_that_the_server_has_need_no_index():
    with agent(
        "import pandas\nfinal_answer(len(pandas.Series([1, 2])))", additional_authorized_imports=["pandas"]
    ) as a:
        assert a.run("Go.") == 2
