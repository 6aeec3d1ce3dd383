"""Tools for the OpenAI Agents SDK, with one sandbox per conversation."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

import agents
from agents.tool_context import ToolContext
from typing_extensions import Unpack

from ._blocking import Sandbox
from ._conversations import Adapter, ConversationID, Conversations, Tool
from ._options import Options
from ._results import images
from ._sandbox import AsyncSandbox

__all__ = ["CellarTools"]

_MAX_IMAGES = 8
_MAX_IMAGE_BYTES = 5 << 20


def _conversation_id(context: Any) -> Any:
    name = "conversation_id"
    found: object = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
    if found is None:
        raise ValueError(
            "there is one sandbox per conversation, and this run names none: "
            "pass context={'conversation_id': ...} to the runner, or conversation= to CellarTools"
        )
    return found


class CellarTools(Adapter):
    """`tools` holds `run_python` and `run_shell`.

    `conversation` gets the run's context and returns the conversation's id; by default it reads the
    context's `conversation_id`. With `show_images`, the model sees charts. Applications that share a
    server and a token each need a `namespace` of their own.
    """

    def __init__(
        self,
        *,
        conversation: Callable[[Any], ConversationID] = _conversation_id,
        show_images: bool = True,
        namespace: str = "",
        **options: Unpack[Options],
    ) -> None:
        if not callable(conversation):
            raise TypeError("conversation must be a function, such as lambda context: context.chat_id")
        self._conversation = conversation
        self._show_images = show_images
        self._conversations = Conversations("openai-agents", namespace, options)
        self.tools: list[agents.Tool] = [self._adapt(tool) for tool in self._conversations.tools()]

    def sandbox(self, conversation_id: ConversationID) -> Sandbox:
        """Returns a conversation's sandbox, to move files or to kill it."""
        return self._conversations.sandbox(self._conversations.key(conversation_id))

    def _adapt(self, tool: Tool) -> agents.FunctionTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> object:
            key = self._conversations.key(self._conversation(context.context))
            try:
                source = json.loads(arguments)[tool.parameter]
            except (ValueError, KeyError, TypeError):
                source = None
            result = await tool.run(await self._conversations.open(AsyncSandbox, key), source)
            found = images(result) if self._show_images else []
            if not found:
                return result.model_text
            shown = [image for image in found if len(image[1]) <= _MAX_IMAGE_BYTES][:_MAX_IMAGES]
            text = result.model_text
            if len(shown) < len(found):
                text += f"\n{len(found) - len(shown)} images are left out: show at most 8, of up to 5 MiB each."
            return [agents.ToolOutputText(text=text), *(_image(*image) for image in shown)]

        return agents.FunctionTool(tool.name, tool.description, tool.schema, invoke)


def _image(mime_type: str, content: bytes) -> agents.ToolOutputImage:
    return agents.ToolOutputImage(image_url=f"data:{mime_type};base64,{base64.b64encode(content).decode()}")
