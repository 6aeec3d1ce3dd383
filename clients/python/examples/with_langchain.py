"""A LangChain agent whose variables last from one turn to the next.

python with_langchain.py [PROVIDER:MODEL]; without a model, a scripted one answers.
"""

import sys

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from cellar.langchain import CellarTools
from scripted.for_langchain import ScriptedModel

model = sys.argv[1] if sys.argv[1:] else ScriptedModel()

with CellarTools() as cellar:
    agent = create_agent(model, cellar.tools, checkpointer=InMemorySaver())
    config: RunnableConfig = {"configurable": {"thread_id": "chat-1"}}
    for question in ["How many primes are below 100?", "What is their sum?"]:
        state = agent.invoke({"messages": [{"role": "user", "content": question}]}, config)
        print(question, state["messages"][-1].text)
