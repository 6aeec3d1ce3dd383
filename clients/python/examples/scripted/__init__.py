"""Stand-ins for a model, so that the examples and tests need no API key."""

from __future__ import annotations

from typing import Any

ANSWER = None


class Script:
    """What a model will do: a string is Python to run, a pair is a tool and its arguments.

    At ANSWER, and after the last step, the model answers with the last output that it was given.
    """

    def __init__(self, *steps: str | tuple[str, dict[str, Any]] | None) -> None:
        self.steps = list(steps)
        self.requests: list[Any] = []

    def next(self, request: object) -> tuple[str, dict[str, Any]] | None:
        self.requests.append(request)
        step = self.steps.pop(0) if self.steps else ANSWER
        return ("run_python", {"code": step}) if isinstance(step, str) else step


def two_turns() -> Script:
    """Answers the examples' questions: the second uses a variable from the first."""
    primes = "primes = [n for n in range(2, 100) if all(n % d for d in range(2, n))]\nlen(primes)"
    return Script(primes, ANSWER, "sum(primes)", ANSWER)
