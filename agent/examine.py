"""Questions about Python source, answered without running it."""

import ast
import base64
import json
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

HARMLESS_MAGIC = re.compile(r"%matplotlib(\s+\w+)?\s*$")
SHELL_LINE = re.compile(r"!|%pip\s")


def answer(function: Callable[[Any], object], argument: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        print(json.dumps(function(json.loads(base64.b64decode(argument)))))


def first_that_compiles(sources: list[str]) -> int:
    for index, source in enumerate(sources):
        try:
            compile(source, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except (SyntaxError, ValueError):
            continue
        return index
    return -1


def refusal(request: dict[str, Any]) -> str:
    """Say why a deny list refuses the source, or return ""."""
    try:
        tree = parse(request["source"], request["allow_shell"])
    except (SyntaxError, ValueError) as error:
        return f"only plain Python can be checked, and this does not parse: {error}"
    for line, name in sorted(names_used(tree)):
        for denied in request["names"]:
            if name == denied or name.startswith(denied + ".") or star_covers(name, denied):
                return f"line {line} uses {denied}, which is not allowed here: do without it"
    return ""


def star_covers(name: str, denied: str) -> bool:
    return name.endswith(".*") and denied.startswith(name[:-1])


def parse(source: str, allow_shell: bool) -> ast.Module:
    """Parse a cell, passing over the notebook lines that are allowed."""
    lines = re.split(r"\r\n|\r|\n", source)
    while True:
        try:
            return ast.parse("\n".join(lines), "<cell>")
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            statement = lines[index].lstrip()
            if not (HARMLESS_MAGIC.match(statement) or (allow_shell and SHELL_LINE.match(statement))):
                raise
            lines[index] = lines[index].removesuffix(statement) + "pass"


def names_used(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """Yield each dotted name that the code imports or reads, with its line."""
    aliases: dict[str, set[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield node.lineno, (prefix + alias.name).removeprefix("builtins.")
                aliases.setdefault(alias.asname or alias.name, set()).add(prefix + alias.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute | ast.Call):
            root, dot, rest = dotted_name(node).partition(".")
            for origin in aliases.get(root, set()) | {root}:
                yield node.lineno, (origin + dot + rest).removeprefix("builtins.")


def dotted_name(node: ast.expr) -> str:
    """Name what an expression refers to, as far as its text tells."""
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            return name
        case (
            ast.Attribute(value=owner, attr=name)
            | ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(name)), *_])
        ):
            return f"{dotted_name(owner)}.{name}"
        case ast.Call(
            func=ast.Name(id="__import__" | "import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            return name
    return "?"
