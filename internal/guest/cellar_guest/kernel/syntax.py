"""Turns a cell that is not plain Python into Python, line for line, so that tracebacks point at the right place."""

import re

from . import ipython
from .magics import NAME, OWN, UsageError

_SPECIAL = r"(?P<indent>[ \t]*)(?P<target>[\w.\[\]'\", ]+=[ \t]*)?(?P<sigil>!(?!=)|%%?(?=[A-Za-z]))(?P<rest>.*)"
_BARE_PIP = r"(?P<indent>[ \t]*)(?P<target>)(?P<sigil>)(?P<rest>pip3? +(?:install|uninstall|list|show|freeze)\b.*)"
_TOKEN = r"""\\.?|\"\"\"|'''|["'#()\[\]{}]"""
_HELP = r"\s*(\?{1,2}%{0,2}[\w.*]*|%{0,2}[\w.*\[\]]+\?{1,2})\s*"
_STAND_INS = {"cd": "cd", "env": "env", "time": "timed"}
_OFFERED = "%pip, %matplotlib, %restart, %time, %cd, %env, %%time, %%bash and %%writefile"


class _NeedsIPython(Exception):
    pass


def tidy(lines: list[str]) -> list[str]:
    """Undoes what copying does to code: a Markdown fence, an indent and prompts."""
    return _strip_prompts(_dedent(_unfence(lines)))


def _unfence(lines: list[str]) -> list[str]:
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if len(filled) < 2 or lines[filled[-1]].strip() != "```":
        return lines
    if lines[filled[0]].strip().lower() not in ("```", "```python", "```python3", "```py"):
        return lines
    return ["" if i in (filled[0], filled[-1]) else line for i, line in enumerate(lines)]


def _first_code(lines: list[str]) -> int:
    return next((i for i, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), 0)


def _dedent(lines: list[str]) -> list[str]:
    first = lines[_first_code(lines)]
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    return [line.removeprefix(indent) for line in lines]


def _strip_prompts(lines: list[str]) -> list[str]:
    if not next((line for line in lines if line.strip()), "").startswith(">>> "):
        return lines
    return [line[4:] if line[:4].rstrip() in (">>>", "...") else line for line in lines]


def take_timer(lines: list[str]) -> tuple[list[str], bool]:
    """Blanks a leading %%time. The rest is then an ordinary cell, which can await and shows its lines in errors."""
    first = _first_code(lines)
    if lines[first].partition("#")[0].strip() != "%%time":
        return lines, False
    return _dedent([*lines[:first], "", *lines[first + 1 :]]), True


def rewrite(lines: list[str]) -> list[str]:
    first = _first_code(lines)
    try:
        if re.match(r"%%[A-Za-z!]", lines[first]):
            return [""] * first + [_cell_magic(lines[first][2:], "\n".join(lines[first + 1 :]))]
        return _rewrite_statements(lines)
    except _NeedsIPython as needed:
        if not ipython.is_installed():
            raise UsageError(
                f"{needed} needs the package ipython, so nothing in the cell ran. Use plain Python or !command "
                f"instead, or add that package. Without it, the magics are {_OFFERED}."
            ) from None
    return through_ipython(lines)


def through_ipython(lines: list[str]) -> list[str]:
    first = _first_code(lines)  # IPython drops leading blank lines, and takes no comment before a cell magic
    code: str = ipython.shell().transform_cell("\n".join(lines[first:]))
    return [""] * first + code.split("\n")


def _cell_magic(header: str, body: str) -> str:
    name, _, arguments = header.strip().partition(" ")
    body = body if body.endswith("\n") else body + "\n"
    if name in ("bash", "sh") and not arguments:  # IPython's would leave a thread behind
        return f"{NAME}.script({body!r})"
    if name == "writefile" and not ipython.is_installed():
        return f"{NAME}.writefile({arguments!r}, {body!r})"
    raise _NeedsIPython(f"%%{header.strip() if name in ('bash', 'sh', 'time') else name}")


def _rewrite_statements(lines: list[str]) -> list[str]:
    result: list[str] = []
    quote, depth, continued = "", 0, False
    while len(result) < len(lines):
        line = lines[len(result)]
        starts_statement = not (quote or depth or continued)
        if starts_statement and re.fullmatch(_HELP, line):
            raise _NeedsIPython(line.strip())
        match = starts_statement and (re.fullmatch(_SPECIAL, line) or re.fullmatch(_BARE_PIP, line))
        if not match or any((match["target"] or "").count(mark) % 2 for mark in "'\""):
            quote, depth, continued = _scan(line, quote, depth)
            result.append(line)
            continue
        rest, taken = match["rest"], 1
        while rest.endswith("\\") and len(result) + taken < len(lines):
            rest = rest[:-1] + lines[len(result) + taken]
            taken += 1
        result.append(match["indent"] + _translate(match["target"] or "", match["sigil"], rest))
        result += [""] * (taken - 1)
    return result


def _scan(line: str, quote: str, depth: int) -> tuple[str, int, bool]:
    """Follows strings and brackets through a line of Python."""
    token = ""
    for token in re.findall(_TOKEN, line):
        if quote:
            quote = "" if token.startswith(quote) else quote
        elif token == "#":
            break
        elif token[0] in "'\"":
            quote = token
        elif token in "([{":
            depth += 1
        elif token in ")]}":
            depth = max(depth - 1, 0)
    continued = token == "\\"
    return quote if len(quote) == 3 or continued else "", depth, continued


def _translate(target: str, sigil: str, rest: str) -> str:
    name, _, arguments = rest.strip().partition(" ")
    if sigil == "%%":
        raise UsageError(f"%%{name} must be the first line of its cell, so nothing in the cell ran.")
    if sigil == "!" and not target and not rest.startswith("!"):
        return f"{NAME}.run({rest!r})"
    if sigil != "!" and name in OWN:
        return f"{target}{NAME}.{OWN[name]}({arguments!r})"
    if not ipython.is_installed():
        if sigil == "!":
            return f"{target}{NAME}.capture({rest.removeprefix('!')!r})"
        if name in _STAND_INS:
            return f"{target}{NAME}.{_STAND_INS[name]}({arguments!r})"
    raise _NeedsIPython(sigil + name)
