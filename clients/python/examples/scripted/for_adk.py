from collections.abc import AsyncGenerator

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import Field

from . import Script, two_turns


class ScriptedModel(BaseLlm):
    model: str = "scripted"
    script: Script = Field(default_factory=two_turns)

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        if step := self.script.next(llm_request):
            text = f"```python\n{step[1]['code']}\n```"
        else:
            output = "".join(part.text or "" for part in llm_request.contents[-1].parts or ())
            text = output.removeprefix("```tool_output\n").removesuffix("```")
            text = text.removeprefix("Code execution result:\n").strip()
        yield LlmResponse(content=types.ModelContent(text))
