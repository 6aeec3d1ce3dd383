"""Tools for CrewAI, with one sandbox per crew in each kickoff."""

from __future__ import annotations

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from crewai.events import crewai_event_bus
from crewai.events.base_events import BaseEvent
from crewai.events.types.agent_events import LiteAgentExecutionCompletedEvent, LiteAgentExecutionErrorEvent
from crewai.events.types.crew_events import CrewKickoffCompletedEvent, CrewKickoffFailedEvent
from crewai.events.types.flow_events import FlowFailedEvent, FlowFinishedEvent
from crewai.execution import get_execution_uuid
from crewai.tools import BaseTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.crew.crew_context import get_crew_context
from pydantic import Field, PrivateAttr, create_model
from typing_extensions import Unpack

from ._blocking import BlockingCore, Sandbox
from ._conversations import Adapter, Conversation, ConversationID, Conversations, Tool
from ._errors import CellarError
from ._options import AdapterOptions
from ._transport import finish

__all__ = ["CellarTools"]

_LINGER_SECONDS = 60
_MAX_KICKOFFS = 4096

# The sandboxes of the latest kickoffs, by id. Those of a forgotten one end at their TTL.
_by_kickoff: OrderedDict[str, dict[str, Sandbox]] = OrderedDict()


class CellarTools(Adapter):
    """`tools` holds `run_python` and `run_shell`. A kickoff's sandbox is killed when the kickoff ends.

    To keep one across kickoffs, `conversation` returns the id of the conversation that is being
    served. Applications that share a server and a token then each need a `namespace` of their own.
    Files and rich displays go to `on_files`.
    """

    def __init__(
        self,
        *,
        conversation: Callable[[], ConversationID] | None = None,
        namespace: str = "",
        **options: Unpack[AdapterOptions],
    ) -> None:
        if conversation is not None and not callable(conversation):
            raise TypeError("conversation must be a function, such as lambda: chat_id")
        self._conversation = conversation
        self._conversations = Conversations("crewai", namespace, options)
        self.tools: list[BaseTool] = [self._adapt(tool) for tool in self._conversations.tools()]

    def sandbox(self, conversation_id: ConversationID | None = None) -> Sandbox:
        """Returns a conversation's sandbox; by default the present one, as in a kickoff's callbacks."""
        if conversation_id is not None:
            return self._conversations.sandbox(self._conversations.find(conversation_id))
        sandbox = self._conversations.sandbox(self._present())
        self._remember(sandbox._core)
        return sandbox

    def _present(self) -> Conversation:
        if self._conversation:
            return self._conversations.find(self._conversation())
        kickoff, crew = get_execution_uuid(), get_crew_context()
        if kickoff is None:
            raise ValueError(
                "there is one sandbox per kickoff, and none is under way: "
                "call this inside a kickoff, or pass conversation= to CellarTools"
            )
        return self._conversations.find(kickoff, crew.id if crew else "agent")

    def _remember(self, core: BlockingCore) -> None:
        if not self._conversation:
            _by_kickoff.setdefault(get_execution_uuid() or "", {})[core.id] = Sandbox._around(core)
            if len(_by_kickoff) > _MAX_KICKOFFS:
                _by_kickoff.popitem(last=False)

    def _call(self, tool: Tool, source: object) -> str | ToolFailure:
        outcome = finish(
            self._conversations.call(
                BlockingCore, self._present(), tool.name, source, contents=False, prepare=self._remember
            )
        )
        # Code that fails is the model's to correct, and must not end a crew whose policy is to raise.
        text = outcome.result.model_text
        return ToolFailure(message=text, retryable=True) if outcome.unavailable else text

    def _adapt(self, tool: Tool) -> BaseTool:
        fields: dict[str, Any] = {tool.parameter: (str, Field(description=tool.parameter_description))}
        adapted = _CellarTool(
            name=tool.name,
            description=tool.description,
            args_schema=create_model(tool.name, **fields),
            cache_function=_never,
        )
        adapted._call = lambda source: self._call(tool, source)
        return adapted


def _never(*_: object) -> bool:
    """A cached answer would be stale, or another conversation's."""
    return False


class _CellarTool(BaseTool):
    _call: Callable[[object], str | ToolFailure] = PrivateAttr()

    def _run(self, source: object = None, **named: object) -> str | ToolFailure:
        (parameter,) = self.args_schema.model_fields
        return self._call(named.get(parameter, source))

    async def _arun(self, source: object = None, **named: object) -> str | ToolFailure:
        return await asyncio.to_thread(self._run, source, **named)


def _end_kickoff(source: object, event: BaseEvent) -> None:
    if event.parent_event_id is not None:  # a nested kickoff shares the outermost one's id
        return
    # A crew runs these after its last event, and they may want its files.
    linger = isinstance(event, CrewKickoffCompletedEvent) and getattr(source, "after_kickoff_callbacks", None)
    for sandbox in list(_by_kickoff.pop(get_execution_uuid() or "", {}).values()):
        with contextlib.suppress(CellarError):  # its TTL will end it
            if linger:
                sandbox.renew(_LINGER_SECONDS)
            else:
                sandbox.kill()


for _ending in (
    CrewKickoffCompletedEvent,
    CrewKickoffFailedEvent,
    FlowFailedEvent,
    FlowFinishedEvent,
    LiteAgentExecutionCompletedEvent,
    LiteAgentExecutionErrorEvent,
):
    crewai_event_bus.on(_ending)(_end_kickoff)
