"""Tools for LangGraph whose sandbox follows checkpoints, so that branching a thread branches its sandbox."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from typing_extensions import TypedDict

from . import langchain
from ._blocking import BlockingCore, Sandbox
from ._branches import Branches, Point
from ._conversations import ConversationID, Tool
from ._errors import CellarError
from ._sandbox import AsyncSandbox
from ._transport import finish

__all__ = ["CellarState", "CellarTools"]

_RETRY_SECONDS = 0.01
_turns: "weakref.WeakValueDictionary[str, threading.Lock]" = weakref.WeakValueDictionary()
_finding_turn = threading.Lock()


def _furthest(old: Point, new: Point) -> Point:
    """A subgraph that ran no code gives back the point that it was given, which may be behind by then."""
    return new if new.get("depth", 0) >= old.get("depth", 0) else old


class CellarState(TypedDict):
    """What the graph's state needs besides `messages`, so that each checkpoint says where its sandbox was."""

    cellar: Annotated[Point, _furthest]


class CellarTools(langchain.CellarTools):
    """Before it runs code, each tool puts the thread's sandbox as it was at the checkpoint that the graph is at.

    The graph's state must inherit from `CellarState`.
    """

    def sandbox(self, thread_id: ConversationID, state: Mapping[str, Any] | None = None) -> Sandbox:
        """Returns a thread's sandbox: on the branch that ran last, or as it was at a checkpoint's `values`."""
        sandbox = super().sandbox(thread_id)
        if state is not None:
            finish(self._go_to(sandbox._core, self._conversations.find(thread_id).key, state.get("cellar", {})))
        return sandbox

    def erase(self, thread_id: ConversationID) -> None:
        """Deletes a thread's sandbox, and the snapshots of all its branches."""
        Sandbox.erase(self._conversations.find(thread_id).key, **self._conversations.server)

    async def _go_to(self, sandbox: BlockingCore, key: str, point: Point) -> None:
        async with _turn(BlockingCore, key):
            branches = Branches(sandbox, key, self._conversations.server)
            await branches.go_to(point)
        if branches.note:
            error = CellarError("that checkpoint's sandbox is no longer kept: leave out the state to go on without it")
            error.code = "snapshot_not_found"
            raise error

    def _adapt(self, tool: Tool, **injected: Any) -> BaseTool:
        return super()._adapt(tool, state=(Annotated[Any, InjectedState], ...), **injected)

    async def _call(
        self, kind: type[AsyncSandbox], tool: Tool, config: RunnableConfig, source: object, injected: dict[str, Any]
    ) -> langchain._Output:
        thread, state = self._thread(tool, config), injected["state"]
        point = state.get("cellar") if isinstance(state, Mapping) else getattr(state, "cellar", None)
        if point is None:  # LangGraph would drop our update without a word
            raise ValueError("the graph's state has no key 'cellar': have it inherit from cellar.langgraph.CellarState")
        step = repr(sorted(config["configurable"]["checkpoint_map"].items()))
        update: dict[str, Any] = {}
        branches: Branches | None = None

        async def prepare(sandbox: AsyncSandbox) -> None:
            nonlocal branches
            branches = Branches(sandbox, thread.key, self._conversations.server)
            update["cellar"] = await branches.begin_call(point, step, langchain._call_id.get() or "")

        async with _turn(kind, thread.key):
            outcome = await self._conversations.call(kind, thread, tool.name, source, prepare=prepare)
            if branches and not outcome.unavailable:
                with contextlib.suppress(CellarError):  # the result matters more, and the next call meets the cause
                    await branches.end_call()
        message = langchain._message(tool, outcome, branches.note if branches else "")
        return Command(update={"messages": [message], **update}), message.artifact


@contextlib.asynccontextmanager
async def _turn(kind: type[AsyncSandbox], key: str) -> AsyncIterator[None]:
    """Calls in one sandbox take turns, on whichever event loop, or one's rollback would cut off another."""
    with _finding_turn:
        lock = _turns.setdefault(key, threading.Lock())
    while not lock.acquire(blocking=kind is BlockingCore):
        await asyncio.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        lock.release()
