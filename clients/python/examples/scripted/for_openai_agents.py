import json
from typing import Any
from uuid import uuid4

from agents import testing

from . import Script, two_turns

_MOST_TURNS = 50


def scripted_model(script: Script | None = None) -> testing.ScriptedModel:
    script = script or two_turns()

    def respond(call: Any) -> Any:
        if step := script.next(call):
            return [testing.function_call(step[0], json.dumps(step[1]), call_id=uuid4().hex)]
        output = call.input[-1]["output"]
        return [testing.assistant_message(output if isinstance(output, str) else output[0]["text"])]

    return testing.ScriptedModel([testing.ModelStep.respond(respond)] * _MOST_TURNS)
