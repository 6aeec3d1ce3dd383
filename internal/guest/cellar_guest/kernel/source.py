"""Compiles a cell: plain Python first, and notebook syntax only where that fails."""

import __future__

import _ast as ast
import keyword
import sys
from types import CodeType

from ..light import Any
from . import ipython, magics

# The flag of a code object that has a top-level await.
AWAITS = 0x80
_FUTURES = __future__.annotations.compiler_flag
# IPython takes these for magics even without a %, in a cell of one line.
_BARE_MAGICS = {"cat", "cd", "cp", "env", "ls", "mkdir", "mv", "pwd", "rm", "rmdir", "who", "whos"}
# The sources of cells that ran before linecache was imported.
_unshared: dict[str, object] = {}


class Cell:
    """A compiled cell. Its parts run in order, and the last one gives its value."""

    def __init__(self, parts: list[CodeType], imports: dict[int, str], timed: bool = False) -> None:
        self.parts = parts
        # The source of the import that a part begins with, by the part's index.
        self.imports = imports
        self.timed = timed
        self.awaits = False
        for part in parts:
            self.awaits |= bool(part.co_flags & AWAITS)


class Compiler:
    def __init__(self, futures: int = 0) -> None:
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | futures

    def compile(self, code: str, number: int, split: bool) -> Cell:
        """With `split`, each statement that imports begins a part, so that the kernel can act just before it."""
        name = f"<cell {number}>"
        if "\r" in code:
            code = code.replace("\r\n", "\n").replace("\r", "\n")
        code = code.removeprefix("\ufeff")
        lines = remember(name, code.split("\n"))
        first_word = code.partition(" ")[0]
        if first_word.rstrip() in _BARE_MAGICS and "\n" not in code.rstrip() and ipython.is_installed():
            from . import syntax

            if first_word.rstrip() not in vars(sys.modules["__main__"]) and "=" not in code:
                code = "\n".join(lines := syntax.through_ipython(lines))
        # A lone expression, such as df.head(), compiles in half the time without a syntax tree.
        if len(lines) == 1 and first_word and "=" not in code and not keyword.iskeyword(first_word):
            try:
                return Cell([compile(code, name, "eval", self._flags, True)], {})
            except SyntaxError:
                pass
        tree, timed = self._parse(code, name), False
        if isinstance(tree, SyntaxError):
            from . import syntax

            lines, timed = syntax.take_timer(syntax.tidy(lines))
            lines = syntax.rewrite(remember(name, lines))
            tree = self._parse("\n".join(lines), name)
            if isinstance(tree, SyntaxError):
                raise tree
        statements, value = tree.body, None
        if statements and isinstance(last := statements[-1], ast.Expr):
            if ";" not in code or not _is_silenced(last, lines):
                value = ast.Expression(last.value)
                statements.pop()
        if ipython.shows_all_values():
            statements = [_shown(each, lines) for each in statements]
        groups, imports = _split_at_imports(statements, lines) if split else ([statements], {})
        parts = [self._compile(ast.Module(group, []), name, "exec") for group in groups if group]
        if value is not None:
            parts.append(self._compile(value, name, "eval"))
        return Cell(parts, imports, timed)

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


def _shown(statement: ast.stmt, lines: list[str]) -> ast.stmt:
    """Turns an expression into a call that displays its value."""
    if isinstance(statement, ast.Expr) and not _is_silenced(statement, lines):
        place: Any = {name: getattr(statement, name) for name in statement._attributes}
        show = ast.Attribute(ast.Name(magics.NAME, ast.Load(), **place), "show", ast.Load(), **place)
        statement.value = ast.Call(show, [statement.value], [], **place)
    return statement


def _split_at_imports(statements: list[ast.stmt], lines: list[str]) -> tuple[list[list[ast.stmt]], dict[int, str]]:
    groups: list[list[ast.stmt]] = []
    imports = {}
    for statement in statements:
        text = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
        if "import " in text and not isinstance(statement, ast.Expr):  # a string would become the part's docstring
            imports[len(groups)] = text
        if not groups or len(groups) in imports:
            groups.append([])
        groups[-1].append(statement)
    return groups, imports


def remember(name: str, lines: list[str]) -> list[str]:
    """Lets tracebacks and inspect find the cell's source."""
    cache = getattr(sys.modules.get("linecache"), "cache", _unshared)
    cache[name] = (0, None, [line + "\n" for line in lines], name)
    return lines


def share_with(linecache: Any) -> None:
    linecache.cache.update(_unshared)


def _is_silenced(last: ast.Expr, lines: list[str]) -> bool:
    rest = lines[(last.end_lineno or 1) - 1].encode()[last.end_col_offset :]
    return rest.lstrip().startswith(b";")
