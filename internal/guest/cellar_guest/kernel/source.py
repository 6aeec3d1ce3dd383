"""Compiles a cell: plain Python first, and notebook syntax only where that fails."""

import __future__

import _ast as ast
import keyword
import sys
from types import CodeType

from ..light import Any

# The built-in name through which rewritten lines reach the shell.
SHELL = "__cellar_shell__"
# The flag of a code object that has a top-level await.
AWAITS = 0x80
_FUTURES = __future__.annotations.compiler_flag

_SPECIAL = r"(?P<indent>[ \t]*)(?P<target>[\w.\[\]'\", ]+=[ \t]*)?(?P<sigil>!(?!=)|%%?(?=[A-Za-z]))(?P<rest>.*)"
_BARE_PIP = r"(?P<indent>[ \t]*)(?P<target>)(?P<sigil>)(?P<rest>pip3? +(?:install|uninstall|list|show|freeze)\b.*)"
_TOKEN = r"""\\.?|\"\"\"|'''|["'#()\[\]{}]"""
# The sources of cells that ran before linecache was imported.
_unshared: dict[str, object] = {}


class UsageError(Exception):
    """A cell used notebook syntax that this kernel does not have."""


class Compiler:
    def __init__(self) -> None:
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

    def compile(self, code: str, number: int) -> list[CodeType]:
        """Returns the statements and then, if the cell has a value, its last expression."""
        name = f"<cell {number}>"
        if "\r" in code:
            code = code.replace("\r\n", "\n").replace("\r", "\n")
        code = code.removeprefix("\ufeff")
        lines = _remember(name, code.split("\n"))
        # A lone expression, such as df.head(), compiles in half the time without a syntax tree.
        first_word = code.partition(" ")[0]
        if len(lines) == 1 and first_word and "=" not in code and not keyword.iskeyword(first_word):
            try:
                return [compile(code, name, "eval", self._flags, True)]
            except SyntaxError:
                pass
        tree = self._parse(code, name)
        if isinstance(tree, SyntaxError):
            lines = _rewrite(_remember(name, _strip_prompts(_dedent(_unfence(lines)))))
            tree = self._parse("\n".join(lines), name)
            if isinstance(tree, SyntaxError):
                raise tree
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr) or ";" in code and _is_silenced(last, lines):
            return [self._compile(tree, name, "exec")]
        tree.body.pop()
        parts = [self._compile(tree, name, "exec")] if tree.body else []
        return [*parts, self._compile(ast.Expression(last.value), name, "eval")]

    def _parse(self, code: str, name: str) -> ast.Module | SyntaxError:
        try:
            tree: ast.Module = compile(code, name, "exec", self._flags | ast.PyCF_ONLY_AST, True)
        except SyntaxError as error:
            return error
        return tree

    def _compile(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> CodeType:
        code: CodeType = compile(tree, name, mode, self._flags, True)
        self._flags |= code.co_flags & _FUTURES
        return code


def _remember(name: str, lines: list[str]) -> list[str]:
    """Lets tracebacks and inspect find the cell's source."""
    cache = getattr(sys.modules.get("linecache"), "cache", _unshared)
    cache[name] = (0, None, [line + "\n" for line in lines], name)
    return lines


def share_with(linecache: Any) -> None:
    linecache.cache.update(_unshared)


def _is_silenced(last: ast.Expr, lines: list[str]) -> bool:
    rest = lines[(last.end_lineno or 1) - 1].encode()[last.end_col_offset :]
    return rest.lstrip().startswith(b";")


def _unfence(lines: list[str]) -> list[str]:
    """Blanks a Markdown fence around the whole cell, as models write by habit, and keeps the line numbers."""
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if len(filled) < 2 or lines[filled[-1]].strip() != "```":
        return lines
    if lines[filled[0]].strip().lower() not in ("```", "```python", "```python3", "```py"):
        return lines
    return ["" if i in (filled[0], filled[-1]) else line for i, line in enumerate(lines)]


def _dedent(lines: list[str]) -> list[str]:
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    return [line.removeprefix(indent) for line in lines]


def _strip_prompts(lines: list[str]) -> list[str]:
    if not next((line for line in lines if line.strip()), "").startswith(">>> "):
        return lines
    return [line[4:] if line[:4].rstrip() in (">>>", "...") else line for line in lines]


def _rewrite(lines: list[str]) -> list[str]:
    """Turns `!command` and `%magic` statements into Python, and keeps the line numbers."""
    import re

    result: list[str] = []
    quote, depth, continued = "", 0, False
    while len(result) < len(lines):
        line = lines[len(result)]
        starts_statement = not (quote or depth or continued)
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
    import re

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
    if sigil == "!":
        return f"{target}{SHELL}.{'capture' if target else 'run'}({rest!r})"
    if sigil != "%%" and name in ("pip", "pip3"):
        return f"{target}{SHELL}.pip({arguments!r})"
    if sigil == "%" and name == "matplotlib":
        return "pass"  # figures are always shown inline
    raise UsageError(
        f"{sigil}{name} is not supported, so nothing in the cell ran. The only magics here are %pip and "
        "%matplotlib: use plain Python instead, or !command for the shell."
    )
