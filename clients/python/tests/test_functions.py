from __future__ import annotations

import asyncio
import functools
import sqlite3
from typing import TYPE_CHECKING, Literal

import pytest

from cellar import AsyncSandbox, Sandbox

if TYPE_CHECKING:
    from decimal import Decimal


def describe(id: int, /, tags: list[str] | None = None, *, unit: Literal["m", "s"] = "m", rate: Decimal = 1):
    """Describes an order."""
    return {"id": id, "tags": tags, "unit": unit, "rate": rate}


async def double(n: float) -> float:
    await asyncio.sleep(0.001)
    return 2 * n


def test_code_calls_plain_and_async_functions(make):
    sandbox = make(functions=[describe, double])
    assert sandbox.run_code("list(describe(7, ['é'], unit='s').values())").text == "[7, ['é'], 's', 1]"
    assert sandbox.run_code("describe(1, None, rate=2)['rate']").text == "2"
    assert sandbox.run_code("sum(double(n) for n in range(50))").text == "2450"
    assert sandbox.run_code("describe.__doc__").text == "'Describes an order.'"


def test_arguments_that_break_the_annotations_never_arrive(make):
    calls = []

    @functools.wraps(describe)
    def record(*arguments, **named):
        calls.append(arguments)

    sandbox = make(functions=[record])
    for call in [
        "describe('7')",
        "describe(7, [1])",
        "describe(7, unit='h')",
        "describe()",
        "describe(7, x=1)",
    ]:
        assert not sandbox.run_code(call).ok, call
    assert calls == []
    assert sandbox.run_code("describe(7) is None").text == "True" and len(calls) == 1


def test_failures_are_raised_in_the_cell(make):
    sandbox = make(functions={"fail": lambda: {}["key"], "odd": lambda: {1}, "huge": lambda: "x" * (5 << 20)})
    for call, message in [("fail()", "KeyError: 'key'"), ("odd()", "JSON"), ("huge()", "4 MiB")]:
        error = sandbox.run_code(call).error
        assert error.name == "HostFunctionError" and message in error.message
    assert make(functions={"page": lambda: "<" * (1 << 20)}).run_code("len(page()) >> 20").text == "1"


def test_no_failure_leaves_an_async_cell_waiting():
    async def cancelled():
        raise asyncio.CancelledError

    async def main():
        async with AsyncSandbox(functions={"stop": lambda: next(iter(())), "cancelled": cancelled}) as sandbox:
            return [(await sandbox.run_code(call)).error.name for call in ("stop()", "cancelled()")]

    assert asyncio.run(main()) == ["HostFunctionError"] * 2


def test_code_cannot_replace_what_a_partial_has_bound(make):
    def orders(status: str, user: str):
        return f"{status} orders of {user}"

    sandbox = make(functions={"orders": functools.partial(orders, user="ada")})
    assert sandbox.run_code("orders('open')").text == "'open orders of ada'"
    assert not sandbox.run_code("orders('open', user='bob')").ok


def test_the_blocking_client_calls_on_the_callers_thread():
    database = sqlite3.connect(":memory:")
    with Sandbox(functions={"sql": lambda query: database.execute(query).fetchall()}) as sandbox:
        assert sandbox.run_code("sql('select 6 * 7')").text == "[[42]]"
    database.close()


def test_the_async_client_overlaps_calls_and_cancels_them_with_the_cell():
    async def main():
        arrived, both, cancelled = [], asyncio.Event(), asyncio.Event()

        async def meet(n: int):
            arrived.append(n)
            if len(arrived) == 2:
                both.set()
            await both.wait()
            return n

        async def hang():
            try:
                await sandbox.interrupt()
                await asyncio.sleep(600)
            finally:
                cancelled.set()

        async with AsyncSandbox(functions=[meet, hang]) as sandbox:
            await sandbox.run_code("from concurrent.futures import ThreadPoolExecutor")
            code = "list(ThreadPoolExecutor(2).map(meet, [1, 2]))"
            assert (await sandbox.run_code(code)).text == "[1, 2]"
            assert (await sandbox.run_code("hang()")).status == "cancelled"
            await asyncio.wait_for(cancelled.wait(), 60)

    asyncio.run(main())


@pytest.mark.parametrize(
    ("functions", "message"),
    [([lambda: 1], "no name"), ({"f": lambda *values: 1}, "name each"), (double, "in a list")],
)
def test_functions_that_cannot_be_declared_are_refused(functions, message):
    with pytest.raises(TypeError, match=message):
        Sandbox(functions=functions)
