import json
from typing import Any
from uuid import uuid4

from crewai.llms.base_llm import BaseLLM
from pydantic import Field

from . import Script, two_turns


class ScriptedModel(BaseLLM):
    script: Any = Field(default_factory=two_turns)
    native: bool = True
    """Whether it calls tools natively, or in CrewAI's text format."""

    def supports_function_calling(self) -> bool:
        return self.native

    def call(self, messages: Any, *more: Any, **settings: Any) -> Any:
        script: Script = self.script
        step = script.next(list(messages))
        if step and self.native:
            return [{"id": uuid4().hex, "function": {"name": step[0], "arguments": json.dumps(step[1])}}]
        if step:
            return f"Thought: I will run it.\nAction: {step[0]}\nAction Input: {json.dumps(step[1])}"
        if self.native:
            return [message["content"] for message in messages if message["role"] == "tool"][-1]
        said = [message["content"] for message in messages if message["role"] == "assistant"][-1]
        return "Final Answer: " + said.rpartition("Observation:")[2].strip()

    async def acall(self, messages: Any, *more: Any, **settings: Any) -> Any:
        return self.call(messages)
