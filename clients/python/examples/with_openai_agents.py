"""An OpenAI Agents SDK agent whose variables last from one turn to the next.

python with_openai_agents.py [MODEL]; without a model, a scripted one answers.
"""

import sys

from agents import Agent, Runner, SQLiteSession, set_tracing_disabled

from cellar.openai_agents import CellarTools
from scripted.for_openai_agents import scripted_model

set_tracing_disabled(True)
model = sys.argv[1] if sys.argv[1:] else scripted_model()

with CellarTools() as cellar:
    agent = Agent(name="Analyst", model=model, tools=cellar.tools)
    session = SQLiteSession("chat-1")
    for question in ["How many primes are below 100?", "What is their sum?"]:
        run = Runner.run_sync(agent, question, session=session, context={"conversation_id": "chat-1"})
        print(question, run.final_output)
