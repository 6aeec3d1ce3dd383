from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from . import Script, two_turns


class ScriptedModel(BaseChatModel):
    script: Script = Field(default_factory=two_turns)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **settings: Any) -> "ScriptedModel":
        return self

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **settings: Any
    ) -> ChatResult:
        if step := self.script.next(messages):
            message = AIMessage("", tool_calls=[{"id": uuid4().hex, "name": step[0], "args": step[1]}])
        else:
            message = AIMessage(messages[-1].text)
        return ChatResult(generations=[ChatGeneration(message=message)])
