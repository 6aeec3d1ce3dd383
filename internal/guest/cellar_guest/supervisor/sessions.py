"""Carries a shell's folder, variables, functions and aliases from one command to the next.

Each command still has a bash of its own, which describes itself before and after it. What differs goes into the
session's file, from which the next one starts. So a session outlasts `exit`, a timeout and a snapshot.
"""

import errno
import json
import os
import re
import shlex
from contextlib import suppress

from ..kernel.shell import find_shell
from .context import Context

_MAX_SESSIONS = 256
_MAX_BYTES = 1 << 20
# What bash sets by itself, or will not have set.
_OWN = re.compile(
    r"\$(_|__cellar.*|BASH(OPTS|PID|_(?!ENV$).*)?|COMP_WORDBREAKS|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME"
    r"|GROUPS|HISTCMD|LINENO|OPT(ARG|IND)|PIPESTATUS|PPID|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL)"
)
# Prints pairs of a name and the code that sets it again, each ended by a NUL. An empty name ends the list.
_DESCRIBE = r"""__cellar_describe() {
    local IFS=$'\n' __cellar_name; set +euvxk -f
    printf 'folder\0%s\0options\0' "$PWD"; shopt -p; umask -p
    printf '\0aliases\0'; alias -p
    printf '\0functions\0'; declare -f
    for __cellar_name in $(compgen -v); do printf '\0$%s\0' "$__cellar_name"; declare -p "$__cellar_name"; done
    printf '\0\0\0'
}"""


class Session:
    """One command's turn in a session."""

    def __init__(self, context: Context, name: str) -> None:
        if not find_shell().endswith("bash"):
            raise OSError(errno.EINVAL, "a shell session needs /bin/bash, which the sandbox lacks")
        self.is_overfull = False
        self._workspace = context.workspace
        self._changes: dict[str, str] = {}
        folder = f"{context.layer}/sessions"
        os.makedirs(folder, exist_ok=True)
        self._file = f"{folder}/{name}.json"
        if not os.path.exists(self._file) and len(os.listdir(folder)) >= _MAX_SESSIONS:
            raise OSError(errno.EAGAIN, f"the sandbox already has {_MAX_SESSIONS} shell sessions")
        turn = f"{context.layer}/turn-{os.urandom(8).hex()}"
        self._before, self._after = f"{turn}.before", f"{turn}.after"

    def wrap(self, line: bytes, own_env: dict[str, str], own_folder: bool, keep: bool) -> bytes:
        """Enters the session's folder, and returns a script for the line. A call's own variables and folder win."""
        state = self._load()
        # A function may have patterns that only parse under extglob, though that has been turned off since.
        steps = ["shopt -s expand_aliases extglob", state.get("functions", ""), "shopt -u extglob"]
        steps.append(state.get("options", ""))
        for key, code in state.items():
            if key.startswith("$") and key[1:] not in own_env:
                steps += [f"unset {key[1:]}", code]
        if "folder" in state and not own_folder:
            try:
                os.chdir(state["folder"])
            except (OSError, ValueError):
                steps.append("""echo "The session's folder is gone, so this runs in $PWD." >&2""")
                self._changes["folder"] = "."
        if keep:
            before, after = shlex.quote(self._before), shlex.quote(self._after)
            # In a subshell, so that the command's options stay as they are. The command may replace the trap.
            end = f"{{ __cellar_code=$?; (__cellar_describe) >|{after} || :; }} 2>/dev/null"
            steps += [_DESCRIBE, state.get("aliases", ""), f"(__cellar_describe) >|{before} 2>/dev/null"]
            steps.append(f"trap {shlex.quote(end)} EXIT")
            ending = f"; {end}; {{ set +vx; }} 2>/dev/null; exit $__cellar_code"
        else:
            steps.append(state.get("aliases", ""))
            ending = ""
        # On one line, so that bash numbers the command's lines as the caller does.
        return b"eval %s; eval %s%s" % (_quote(os.fsencode("\n".join(steps))), _quote(line), ending.encode())

    def keep(self) -> None:
        """Stores what the command changed. One that was killed, or left too much, changes nothing."""
        with suppress(OSError, ValueError):
            self.is_overfull = os.stat(self._after).st_size > _MAX_BYTES
            before, after = _read_description(self._before), _read_description(self._after)
            changes = {key: after.get(key, "") for key in {*before, *after} if before.get(key) != after.get(key)}
            if "folder" in changes and f"{after['folder']}/".startswith(f"{self._workspace}/"):
                # A copy of the sandbox may have its workspace elsewhere.
                changes["folder"] = os.path.relpath(after["folder"], self._workspace)
            changes = {**self._changes, **changes}
            content = json.dumps({**self._load(), **changes}).encode()
            self.is_overfull = len(content) > _MAX_BYTES
            if changes and not self.is_overfull:
                os.unlink(self._after)
                with open(self._after, "xb") as draft:
                    draft.write(content)
                os.replace(self._after, self._file)
        for path in (self._before, self._after):
            with suppress(OSError):
                os.unlink(path)

    def _load(self) -> dict[str, str]:
        try:
            return {key: str(code) for key, code in json.loads(_read(self._file)).items()}
        except (OSError, ValueError, AttributeError, RecursionError):  # it is new, or code has spoilt it
            return {}


def _quote(text: bytes) -> bytes:
    return b"$'%s'" % text.replace(b"\\", b"\\\\").replace(b"'", b"\\'").replace(b"\n", b"\\n")


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # code could have put a pipe there
    try:
        return os.read(fd, _MAX_BYTES)
    finally:
        os.close(fd)


def _read_description(path: str) -> dict[str, str]:
    text = os.fsdecode(_read(path))
    if not text.startswith("folder\0") or not text.endswith("\0\0\0"):
        raise ValueError("the description was cut off")
    fields = text.split("\0")
    return {key: code for key, code in zip(fields[::2], fields[1::2], strict=False) if key and not _OWN.fullmatch(key)}
