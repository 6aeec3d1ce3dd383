"""Prints the facts of a Python package's public names and signatures, in the form that facts.go describes.

It reads the source and imports nothing, so the adapters' frameworks need not be installed.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef

folder = Path(sys.argv[1])
modules = {path.stem: ast.parse(path.read_bytes()).body for path in folder.glob("*.py")}


def find(module: str, name: str) -> tuple[str, ast.stmt] | None:
    """Follows imports and aliases to a name's definition and its module, if it is in this package."""
    for node in modules.get(module, []):
        match node:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
                return module, node
            case ast.Assign(targets=[ast.Name(id=target)]) if target == name:
                return find(module, node.value.id) if isinstance(node.value, ast.Name) else (module, node)
            case ast.ImportFrom(level=1, module=str(source)):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return find(source, alias.name)
    return None


def lineage(module: str, name: str) -> Iterator[tuple[str, ast.ClassDef]]:
    """Yields a class after its bases."""
    if (found := find(module, name)) and isinstance(found[1], ast.ClassDef):
        for base in found[1].bases:
            yield from lineage(found[0], ast.unparse(base))
        yield found[0], found[1]


def members(module: str, name: str) -> dict[str, tuple[str, ast.stmt]]:
    found: dict[str, tuple[str, ast.stmt]] = {}
    for home, owner in lineage(module, name):
        for node in owner.body:
            match node:
                case ast.FunctionDef(name=member) | ast.AsyncFunctionDef(name=member):
                    found[member] = home, node
                case ast.AnnAssign(target=ast.Name(id=member)) | ast.Assign(targets=[ast.Name(id=member)]):
                    found[member] = home, node
    return found


def parameter(subject: str, name: str, position: int | None, named: bool, default: ast.expr | None) -> Iterator[str]:
    if position is not None:
        yield f"{subject} takes {name if named else 'an argument'} at {position}"
    if named:
        yield f"{subject} takes {name} by name"
    label = name if named else f"argument {position}"
    yield f"{subject} needs {label}" if default is None else f"{subject} defaults {label} to {ast.unparse(default)}"


def function(subject: str, module: str, node: Function, *, method: bool, blocking: bool = False) -> Iterator[str]:
    decorators = {ast.unparse(decorator) for decorator in node.decorator_list}
    if any(decorator.endswith(("property", ".setter")) for decorator in decorators):
        yield subject
        return
    subject += "()"
    yield subject
    yield f"{subject} is {'async' if isinstance(node, ast.AsyncFunctionDef) and not blocking else 'blocking'}"
    if decorators & {"classmethod", "staticmethod"}:
        yield f"{subject} can be called on the class"
    args = node.args
    positional = args.posonlyargs + args.args
    defaults = [None] * (len(positional) - len(args.defaults)) + list[ast.expr | None](args.defaults)
    skipped = int(method and "staticmethod" not in decorators)
    for position, (arg, default) in enumerate(list(zip(positional, defaults, strict=True))[skipped:]):
        yield from parameter(subject, arg.arg, position, arg in args.args, default)
    for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True):
        yield from parameter(subject, arg.arg, None, True, default)
    if args.vararg:
        yield f"{subject} takes any number of arguments"
    match args.kwarg:
        case ast.arg(annotation=ast.Subscript(value=ast.Name(id="Unpack"), slice=ast.Name(id=options))):
            yield from (f"{subject} takes {option} by name" for option in members(module, options))
        case ast.arg():
            yield f"{subject} takes any name"


def kind(subject: str, module: str, name: str) -> Iterator[str]:
    classes = [node for _, node in lineage(module, name)]
    bases = {ast.unparse(base) for node in classes for base in node.bases}
    yield from (f"{subject} is a kind of {base}" for base in bases if not base.startswith("_"))
    own = members(module, name)
    fields = {field: node.value for field, (_, node) in own.items() if isinstance(node, ast.AnnAssign)}
    if any("dataclass" in ast.unparse(decorator) for decorator in classes[-1].decorator_list):
        for position, (field, default) in enumerate(fields.items()):
            yield from parameter(subject, field, position, True, default)
    for node in classes:
        if "TypedDict" in bases and not node.keywords:  # without total=False
            keys = (item for item in node.body if isinstance(item, ast.AnnAssign))
            needed = (key for key in keys if "NotRequired" not in ast.unparse(key.annotation))
            yield from (f"{subject} needs {ast.unparse(key.target)}" for key in needed)
        for part in ast.walk(node):
            match part:
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()) if not part.attr.startswith("_"):
                    yield f"{subject}.{part.attr}"
    for member, (home, definition) in own.items():
        if member.startswith("_") and not member.endswith("__"):
            continue
        match definition:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from function(f"{subject}.{member}", home, definition, method=True)
            # The blocking client wraps the async one's methods: run = _blocking(AsyncSandbox.run).
            case ast.Assign(value=ast.Call(args=[ast.Attribute(value=ast.Name(id=owner), attr=wrapped)])):
                home, inner = members(home, owner)[wrapped]
                assert isinstance(inner, Function)
                yield from function(f"{subject}.{member}", home, inner, method=True, blocking=True)
            case _:
                yield f"{subject}.{member}"


def package() -> Iterator[str]:
    for module in modules:
        exported = find(module, "__all__")
        if not exported or not isinstance(exported[1], ast.Assign) or module.startswith("_") and module != "__init__":
            continue
        for name in ast.literal_eval(exported[1].value):
            subject = f"{folder.name}.{module}.{name}".replace(".__init__", "")
            match find(module, name):
                case (home, ast.FunctionDef() | ast.AsyncFunctionDef() as node):
                    yield from function(subject, home, node, method=False)
                case (_, ast.ClassDef()):
                    yield subject
                    yield from kind(subject, module, name)
                case (_, _):
                    yield subject


print("\n".join(sorted(set(package()))))
