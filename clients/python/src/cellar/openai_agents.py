"""Tools for the OpenAI Agents SDK, with one sandbox per conversation."""

from __future__ import annotations

import base64
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import agents
from agents.run_config import CallModelData, ModelInputData
from agents.tool import FunctionToolCustomDataContext
from agents.tool_context import ToolContext
from typing_extensions import Unpack

from ._blocking import Sandbox
from ._conversations import Adapter, ConversationID, Conversations, Tool
from ._options import AdapterOptions
from ._outputs import block
from ._results import images
from ._sandbox import AsyncSandbox

__all__ = ["CellarTools"]

_CUSTOM_DATA = "_cellar_custom_data"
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
    """`tools` holds `run_python` and `run_shell`. Each output item's `custom_data` has its `status` and `files`.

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
        **options: Unpack[AdapterOptions],
    ) -> None:
        if not callable(conversation):
            raise TypeError("conversation must be a function, such as lambda context: context.chat_id")
        self._conversation = conversation
        self._show_images = show_images
        self._conversations = Conversations("openai-agents", namespace, options)
        self.tools: list[agents.Tool] = [self._adapt(tool) for tool in self._conversations.tools()]

    def sandbox(self, conversation_id: ConversationID) -> Sandbox:
        """Returns a conversation's sandbox, to move files or to kill it."""
        return self._conversations.sandbox(self._conversations.find(conversation_id))

    def _adapt(self, tool: Tool) -> agents.FunctionTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> object:
            conversation = self._conversations.find(self._conversation(context.context))
            try:
                source = json.loads(arguments)[tool.parameter]
            except (ValueError, KeyError, TypeError):
                source = None
            outcome = await self._conversations.call(AsyncSandbox, conversation, tool.name, source)
            result = outcome.result
            setattr(context, _CUSTOM_DATA, {"status": result.status, "files": [block(file) for file in outcome.files]})
            found = images(result) if self._show_images else []
            if not found:
                return result.model_text
            if context.run_config and not isinstance(context.run_config.call_model_input_filter, _ImageMover):
                context.run_config.call_model_input_filter = _ImageMover(context.run_config)
            shown = [image for image in found if len(image[1]) <= _MAX_IMAGE_BYTES][:_MAX_IMAGES]
            text = result.model_text
            if len(shown) < len(found):
                text += f"\n{len(found) - len(shown)} images are left out: show at most 8, of up to 5 MiB each."
            return [agents.ToolOutputText(text=text), *(_image(*image) for image in shown)]

        return agents.FunctionTool(tool.name, tool.description, tool.schema, invoke, custom_data_extractor=_custom_data)


def _custom_data(context: FunctionToolCustomDataContext) -> dict[str, Any] | None:
    return getattr(context.tool_context, _CUSTOM_DATA, None)


class _ImageMover:
    """Chat Completions has no images in a tool's message, and the SDK drops them. This filter, which
    runs after the application's own, puts them in a user's message. The run's history stays as it is.
    """

    def __init__(self, config: agents.RunConfig) -> None:
        self._config = config
        self._before = config.call_model_input_filter

    async def __call__(self, call: CallModelData[Any]) -> ModelInputData:
        filtered = self._before(call) if self._before else call.model_data
        data = await filtered if inspect.isawaitable(filtered) else filtered
        model = self._config.model or call.agent.model
        if not isinstance(model, agents.Model):
            model = self._config.model_provider.get_model(model)
        if not isinstance(model, agents.OpenAIChatCompletionsModel):
            return data
        return ModelInputData(_with_images_after_outputs(data.input), data.instructions)


def _with_images_after_outputs(items: list[Any]) -> list[Any]:
    moved: list[Any] = []
    waiting: list[Any] = []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "function_call_output" and isinstance(parts := item["output"], list):
            waiting += [part for part in parts if part.get("type") == "input_image"]
            rest = [part for part in parts if part.get("type") != "input_image"]
            item = {**item, "output": rest or "See the images below."}  # noqa: PLW2901
        moved.append(item)
        if waiting and following.get("type") != "function_call_output":  # nothing may come between a turn's outputs
            caption = {"type": "input_text", "text": "The tools showed these images."}
            moved.append({"role": "user", "content": [caption, *waiting]})
            waiting = []
    return moved


def _image(mime_type: str, content: bytes) -> agents.ToolOutputImage:
    return agents.ToolOutputImage(image_url=f"data:{mime_type};base64,{base64.b64encode(content).decode()}")
