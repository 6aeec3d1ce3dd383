"""Runs the shell commands of cells."""

import io
import os
import sys

_FIELD = r"\{\{|\}\}|\$\$|'[^']*'|(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)"
_PIP_INSTALL = r"\s*(\S*python[\d.]* +-m +)?pip3? +install\b"
_REQUIREMENT = r"""'[^']*'|"[^"]*"|(?<!\S)([A-Za-z][\w.,\[\]!=~-]*[<>]=?\d[\w.,*<>=!~]*)| --user(?!\S)"""


def find_shell() -> str:
    return "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"


def pip(arguments: str) -> None:
    import shlex

    call(f"{shlex.quote(sys.prefix)}/bin/pip {_for_pip(arguments)}")


def _for_pip(command: str) -> str:
    """Keeps the shell from reading `pandas>=2` as a redirection, and drops --user, which pip would refuse."""
    import re

    return re.sub(_REQUIREMENT, lambda word: f"'{word[1]}'" if word[1] else word[0].removeprefix(" --user"), command)


def call(command: str, capture: bool = False) -> str:
    """As in a notebook, a command that fails raises nothing, and leaves its code in _exit_code."""
    import re
    import subprocess

    if re.match(_PIP_INSTALL, command):
        command = _for_pip(command)
    # %%capture and redirect_stdout replace sys.stdout, as does a hosted service, which a child would go round.
    redirected = isinstance(sys.stdout, io.StringIO) or hasattr(sys.stdout, "in_memory")
    streams = (subprocess.PIPE, subprocess.STDOUT) if capture or redirected else (None, None)
    done = subprocess.run([find_shell(), "-c", "--", command], stdout=streams[0], stderr=streams[1], check=False)
    vars(sys.modules["__main__"])["_exit_code"] = done.returncode
    output = (done.stdout or b"").decode(errors="replace")
    if redirected and not capture:
        sys.stdout.write(output)
    return output


def expand(command: str) -> str:
    """Fills in {expression} and $name from the variables of the caller's caller, and leaves the rest to the shell."""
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
