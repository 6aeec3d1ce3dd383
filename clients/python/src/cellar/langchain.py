"""Tools for LangChain and LangGraph, with one sandbox per `thread_id`."""

import base64
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import Field, create_model
from typing_extensions import Unpack

from ._blocking import BlockingCore, Sandbox
from ._conversations import Adapter, ConversationID, Conversations, Tool
from ._options import Options
from ._results import images
from ._sandbox import AsyncSandbox
from ._transport import finish

__all__ = ["CellarTools"]

_Output = tuple[str, list[dict[str, str]]]


class CellarTools(Adapter):
    """`tools` holds `run_python` and `run_shell`. Each message's `artifact` lists its images.

    Applications that share a server and a token each need a `namespace` of their own.
    """

    def __init__(self, *, namespace: str = "", **options: Unpack[Options]) -> None:
        self._conversations = Conversations("langchain", namespace, options)
        self.tools: list[BaseTool] = [self._adapt(tool) for tool in self._conversations.tools()]

    def sandbox(self, thread_id: ConversationID) -> Sandbox:
        """Returns a thread's sandbox, to move files or to kill it."""
        return self._conversations.sandbox(self._conversations.key(thread_id))

    def _adapt(self, tool: Tool) -> BaseTool:
        async def run(kind: type[AsyncSandbox], config: RunnableConfig, source: object) -> _Output:
            thread_id = config.get("configurable", {}).get("thread_id")
            if thread_id is None:
                raise ValueError(
                    f"{tool.name} keeps one sandbox per thread, and this run has no thread_id: "
                    "pass config={'configurable': {'thread_id': ...}}"
                )
            sandbox = await self._conversations.open(kind, self._conversations.key(thread_id))
            result = await tool.run(sandbox, source)
            return result.model_text, [
                {"type": "image", "mime_type": mime_type, "base64": base64.b64encode(content).decode()}
                for mime_type, content in images(result)
            ]

        def invoke(*positional: str, config: RunnableConfig, **named: str) -> _Output:
            return finish(run(BlockingCore, config, *positional, *named.values()))

        async def ainvoke(*positional: str, config: RunnableConfig, **named: str) -> _Output:
            return await run(AsyncSandbox, config, *positional, *named.values())

        fields: dict[str, Any] = {tool.parameter: (str, Field(description=tool.parameter_description))}
        return StructuredTool(
            name=tool.name,
            description=tool.description,
            args_schema=create_model(tool.name, **fields),
            func=invoke,
            coroutine=ainvoke,
            response_format="content_and_artifact",
        )
