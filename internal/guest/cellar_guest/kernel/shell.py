"""`!command` and `%pip`."""

import os
import sys

_FIELD = r"\{\{|\}\}|\$\$|'[^']*'|(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)"
_PIP_INSTALL = r"\s*(\S*python[\d.]* +-m +)?pip3? +install\b"
_REQUIREMENT = r"""'[^']*'|"[^"]*"|(?<!\S)([A-Za-z][\w.,\[\]!=~-]*[<>]=?\d[\w.,*<>=!~]*)| --user(?!\S)"""


def find_shell() -> str:
    return "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"


class Shell:
    """As in a notebook, a command that fails raises nothing."""

    def run(self, command: str) -> None:
        _call(_expand(command), capture=False)

    def capture(self, command: str) -> list[str]:
        return _call(_expand(command), capture=True).decode(errors="replace").splitlines()

    def pip(self, arguments: str) -> None:
        import shlex

        _call(f"{shlex.quote(sys.prefix)}/bin/pip {_for_pip(_expand(arguments))}", capture=False)


def _for_pip(command: str) -> str:
    """Keeps the shell from reading `pandas>=2` as a redirection, and drops --user, which pip would refuse."""
    import re

    return re.sub(_REQUIREMENT, lambda word: f"'{word[1]}'" if word[1] else word[0].removeprefix(" --user"), command)


def _call(command: str, capture: bool) -> bytes:
    import re
    import subprocess

    if re.match(_PIP_INSTALL, command):
        command = _for_pip(command)
    streams = (subprocess.PIPE, subprocess.STDOUT) if capture else (None, None)
    return subprocess.run([find_shell(), "-c", "--", command], stdout=streams[0], stderr=streams[1], check=False).stdout


def _expand(command: str) -> str:
    """Fills in {expression} and $name from the caller's variables, and leaves to the shell what they lack."""
    import re
    from collections import ChainMap

    caller = sys._getframe(2)
    variables = ChainMap(dict(caller.f_locals), caller.f_globals)

    def fill(match: re.Match[str]) -> str:
        text, expression, name = match[0], match[1], match[2]
        if text[0] == "'":  # the shell expands no $ in here, and neither do we
            return re.sub(r"\{\{|\}\}|\{([^{}]+)\}()", fill, text)
        if name:
            return str(variables.get(name, text))
        if not expression:
            return text[0]
        try:
            value = eval(expression, caller.f_globals, variables)
        except Exception:
            return text
        # {print} is awk's, and {1,2} is the shell's.
        return text if callable(value) or isinstance(value, tuple) and "," in expression else str(value)

    return re.sub(_FIELD, fill, command)
