"""An ADK agent whose variables last from one turn to the next.

python with_adk.py [MODEL]; without a model, a scripted one answers.
"""

import asyncio
import sys

from google.adk.agents import LlmAgent
from google.adk.runners import InMemoryRunner

from cellar.adk import CellarCodeExecutor
from scripted.for_adk import ScriptedModel

model = sys.argv[1] if sys.argv[1:] else ScriptedModel()


async def main() -> None:
    async with CellarCodeExecutor() as executor:
        runner = InMemoryRunner(LlmAgent(name="analyst", model=model, code_executor=executor))
        for question in ["How many primes are below 100?", "What is their sum?"]:
            events = await runner.run_debug(question, user_id="ada", session_id="chat-1", quiet=True)
            answer = events[-1].content
            print(question, *(part.text for part in (answer and answer.parts) or ()))


asyncio.run(main())
