"""Tools for LangChain and LangGraph, with one sandbox per `thread_id`."""

from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import Field, create_model
from typing_extensions import Unpack

from ._blocking import BlockingCore, Sandbox
from ._conversations import Adapter, Conversation, ConversationID, Conversations, Outcome, Tool
from ._options import AdapterOptions
from ._outputs import block
from ._sandbox import AsyncSandbox
from ._transport import finish

__all__ = ["CellarTools"]

_Output = tuple[str | ToolOutputMixin, list[dict[str, Any]]]

_call_id: ContextVar[str | None] = ContextVar("cellar_call_id", default=None)


class _CellarTool(StructuredTool):
    """Lets a tool write its own message. LangChain's has either an artifact or the status "error", never both."""

    def run(self, *arguments: Any, **named: Any) -> Any:
        token = _call_id.set(named.get("tool_call_id"))
        try:
            return super().run(*arguments, **named)
        finally:
            _call_id.reset(token)

    async def arun(self, *arguments: Any, **named: Any) -> Any:
        token = _call_id.set(named.get("tool_call_id"))
        try:
            return await super().arun(*arguments, **named)
        finally:
            _call_id.reset(token)


class CellarTools(Adapter):
    """`tools` holds `run_python` and `run_shell`. Each message's `artifact` lists its displays and files.

    Applications that share a server and a token each need a `namespace` of their own.
    """

    def __init__(self, *, namespace: str = "", **options: Unpack[AdapterOptions]) -> None:
        self._conversations = Conversations("langchain", namespace, options)
        self.tools: list[BaseTool] = [self._adapt(tool) for tool in self._conversations.tools()]

    def sandbox(self, thread_id: ConversationID) -> Sandbox:
        """Returns a thread's sandbox, to move files or to kill it."""
        return self._conversations.sandbox(self._conversations.find(thread_id))

    def _adapt(self, tool: Tool, **injected: Any) -> BaseTool:
        def invoke(*positional: str, config: RunnableConfig, **named: Any) -> _Output:
            source = positional[0] if positional else named.pop(tool.parameter)
            return finish(self._call(BlockingCore, tool, config, source, named))

        async def ainvoke(*positional: str, config: RunnableConfig, **named: Any) -> _Output:
            source = positional[0] if positional else named.pop(tool.parameter)
            return await self._call(AsyncSandbox, tool, config, source, named)

        fields: dict[str, Any] = {tool.parameter: (str, Field(description=tool.parameter_description)), **injected}
        return _CellarTool(
            name=tool.name,
            description=tool.description,
            args_schema=create_model(tool.name, **fields),
            func=invoke,
            coroutine=ainvoke,
            response_format="content_and_artifact",
        )

    async def _call(
        self, kind: type[AsyncSandbox], tool: Tool, config: RunnableConfig, source: object, injected: dict[str, Any]
    ) -> _Output:
        outcome = await self._conversations.call(kind, self._thread(tool, config), tool.name, source)
        message = _message(tool, outcome)
        return outcome.result.model_text if _call_id.get() is None else message, message.artifact

    def _thread(self, tool: Tool, config: RunnableConfig) -> Conversation:
        thread_id = config.get("configurable", {}).get("thread_id")
        if thread_id is None:
            raise ValueError(
                f"{tool.name} keeps one sandbox per thread, and this run has no thread_id: "
                "pass config={'configurable': {'thread_id': ...}}"
            )
        return self._conversations.find(thread_id)


def _message(tool: Tool, outcome: Outcome, note: str = "") -> ToolMessage:
    return ToolMessage(
        note + outcome.result.model_text,
        artifact=[block(file) for file in outcome.files],
        tool_call_id=_call_id.get() or "",
        name=tool.name,
        status="success" if outcome.result.ok else "error",
    )
