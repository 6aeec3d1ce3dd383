"""A crew whose variables last from one task to the next.

python with_crewai.py [PROVIDER/MODEL]; without a model, a scripted one answers.
"""

import os
import sys

os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")  # CrewAI reads it on import

from crewai import Agent, Crew, Task

from cellar.crewai import CellarTools
from scripted.for_crewai import ScriptedModel

model = sys.argv[1] if sys.argv[1:] else ScriptedModel(model="scripted")

with CellarTools() as cellar:
    analyst = Agent(role="Analyst", goal="Compute answers", backstory="Exact.", llm=model, tools=cellar.tools)
    questions = ["How many primes are below 100?", "What is their sum?"]
    tasks = [Task(description=question, expected_output="A number", agent=analyst) for question in questions]
    Crew(agents=[analyst], tasks=tasks, tracing=False).kickoff()
    for task in tasks:
        print(task.description, task.output)
