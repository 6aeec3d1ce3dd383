"""A kernel's variables as pickles, for where its memory cannot be saved or used. This runs in kernels alone.

Each variable has a pickle of its own, so one that fails spoils no other. An object that an earlier
variable holds too is stored as a reference into that one's pickle, and so stays one object.

The frames of the form are an OUTCOME that lists the names, and then for each variable: DATA with its
pickle, a VALUE for each large buffer with the DATA of that, and a DONE that names it and any failure.
Another OUTCOME starts over.
"""

import ctypes
import io
import json
import linecache
import os
import pickle
import sys
import types
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from .. import late, wire
from ..recovery import randomness
from . import attempts, definitions, write_all

_PROTOCOL = 5
_ATOMS = frozenset((str, int, float, bool, type(None), bytes, tuple, frozenset, complex))
_LARGE_BUFFER = 64 << 10
_FRAME = 4 << 20
# These stand for something outside them, and a copy would only seem to work.
_REFUSED = (("multiprocessing.connection", "_ConnectionBase"), ("numpy", "memmap"), ("selectors", "BaseSelector"))
# A copy of one of these would be cut off from its module.
_SINGLETONS = (
    *(("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("matplotlib", "rcParams")),
    *(("os", "environ"), ("sys", "stdout"), ("sys", "stderr"), ("sys", "path"), ("__main__", "__dict__")),
)
_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}
_SETTINGS = "the working directory, the import path and the environment variables"
_MODULE_FIELDS = ("__name__", "__doc__", "__package__", "__loader__", "__spec__")


class _Call:
    """Is unpickled as a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


class _Pickler(pickle.Pickler):
    def __init__(self, saver: "_Saver") -> None:
        # Where the next bytes go.
        self.target: Callable[[bytes], object] = saver.send_data
        self.seen: dict[int, object] = {}
        self.buffers: list[pickle.PickleBuffer] = []
        self._saver = saver
        super().__init__(types.SimpleNamespace(write=self._write), _PROTOCOL, buffer_callback=self._on_buffer)

    def _write(self, data: bytes) -> None:
        self.target(data)

    def _on_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < _LARGE_BUFFER
        if not is_small:
            self.buffers.append(buffer)
        return is_small

    def persistent_id(self, value: object) -> object:
        if type(value) in _ATOMS:
            return None
        saver, kind, key = self._saver, type(value), id(value)
        if key in saver.singletons:
            return saver.singletons[key]
        if kind.__module__.startswith("pandas.core.internals"):
            saver.note_blocks(value)
        if key in saver.private:
            return None
        number = saver.owners.get(key)
        if number is None or saver.picklers[number] is self:
            self.seen[key] = value
            return None
        # Its pickler has it in its memo, so this is a few bytes.
        owner, reference = saver.picklers[number], io.BytesIO()
        owner.target = reference.write
        owner.dump(value)
        return number, reference.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), self._saver.refused):
            raise pickle.PicklingError(f"a {type(value).__name__} stands for something outside it")
        is_array = type(value) is self._saver.array and id(value) not in self._saver.private
        if is_array and id(value.base) in self._saver.shared_arrays:
            return _reduce_view(value)
        # polars would wait for its threads to join the chunks.
        if type(value) is self._saver.polars_frame and value.width:
            return type(value), (value.get_columns(),)
        if type(value) is self._saver.polars_series and value.n_chunks() > 1:
            return value.rechunk().__reduce_ex__(_PROTOCOL)
        return definitions.reduce(value)


class _Saver:
    def __init__(self, fd: int, progress: attempts.Progress, shared_arrays: set[int]) -> None:
        self.shared_arrays = shared_arrays
        self.picklers: list[_Pickler] = []
        self.owners: dict[int, int] = {}
        self.private: dict[int, object] = {}
        modules: dict[str, Any] = sys.modules
        self.singletons = {id(getattr(modules[m], name, ...)): (m, name) for m, name in _SINGLETONS if m in modules}
        self.singletons.pop(id(...), None)
        self.refused = tuple(getattr(modules[module], name) for module, name in _REFUSED if module in modules)
        self.array = getattr(modules.get("numpy"), "ndarray", None)
        self.polars_frame = getattr(modules.get("polars"), "DataFrame", None)
        self.polars_series = getattr(modules.get("polars"), "Series", None)
        self._fd = fd
        self._progress = progress

    def send(self, kind: int, payload: bytes | memoryview) -> None:
        self._progress.is_sending = True
        write_all(self._fd, wire.HEADER.pack(len(payload), kind, 0))
        write_all(self._fd, payload)
        self._progress.is_sending = False

    def send_data(self, data: bytes | memoryview) -> None:
        view = pickle.PickleBuffer(data).raw()
        for start in range(0, len(view), _FRAME):
            self.send(wire.DATA, view[start : start + _FRAME])

    def note_blocks(self, manager: object) -> None:
        """Frames share arrays until one is written to, and a pickle forgets that they must then part."""
        for block in getattr(manager, "blocks", ()):
            for array in (block.values, *getattr(block.values, "__dict__", {}).values()):
                self.private[id(array)] = array
            with suppress(AttributeError):
                self.private[id(block.values._ndarray)] = block.values._ndarray

    def save(self, name: str, value: object, failure: str) -> None:
        pickler = _Pickler(self)
        self.picklers.append(pickler)
        try:
            if not failure:
                pickler.dump(value)
        except BaseException as error:
            failure = _reason(error)
        if not failure:
            for buffer in pickler.buffers:
                self._send_buffer(buffer.raw())
            shared = (key for key, each in pickler.seen.items() if _has_identity(each))
            self.owners.update(dict.fromkeys(shared, len(self.picklers) - 1))
        self.send(wire.DONE, wire.encode({"name": name, "failure": failure}))

    def _send_buffer(self, view: memoryview) -> None:
        """The image has most buffers already, and then the supervisor only notes where."""
        described = (ctypes.c_size_t * 16)()  # a Py_buffer, which begins with the address
        ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), described, 0)
        self.send(wire.VALUE, wire.encode([described[0], len(view), zlib.crc32(view)]))
        self._progress.is_sending = True
        answer = os.read(self._fd, 1)
        self._progress.is_sending = False
        if answer != b"y":
            self.send_data(view)


def _has_identity(value: object) -> bool:
    """Sharing what is the same wherever it is loaded would only make one variable's failure another's."""
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and definitions.is_importable(value):
        return False
    return not isinstance(value, types.ModuleType) and type(value).__module__ != "numpy.dtypes"


def _reason(error: BaseException) -> str:
    with suppress(Exception):
        return (str(error) or type(error).__name__).partition("\n")[0][:120]
    return type(error).__name__


def _shared_arrays(variables: dict[str, Any]) -> set[int]:
    """Returns the arrays whose slices must go on sharing memory: variables, and those that two variables slice."""
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    groups: dict[int, set[int]] = {}
    for value in variables.values():
        if type(value) is array:
            groups.setdefault(id(value.base if type(value.base) is array else value), set()).add(id(value))
    return {base for base, group in groups.items() if base in group or len(group) > 1}


def _reduce_view(view: Any) -> Any:
    base = view.base
    if not base.flags.forc or view.dtype.hasobject or not view.size:
        return NotImplemented
    offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    return make_view, (base, view.shape, view.dtype, offset, view.strides, view.flags.writeable)


def make_view(base: Any, shape: object, dtype: object, offset: int, strides: object, writable: bool) -> object:
    view = type(base)(shape, dtype, base.ravel("K"), offset, strides)
    view.flags.writeable = writable
    return view


def make_settings(folder: str, path: list[str], variables: dict[str, str | None]) -> None:
    sys.path += [each for each in path if each not in sys.path]
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.chdir(folder)


def make_generator(module: str, state: object) -> None:
    getattr(definitions.make_module(module, []), _GENERATORS[module][1])(state)


def write(fd: int, namespace: dict[str, Any], request: wire.Json) -> None:
    """Runs in a fork of the kernel."""
    warnings.simplefilter("ignore")
    given, folder = request["env"], request["workspace"]
    with suppress(OSError):
        folder = os.getcwd()
    folder = (
        "." + folder[len(request["workspace"]) :] if f"{folder}/".startswith(f"{request['workspace']}/") else folder
    )
    changed = {name: os.environ.get(name) for name in {*given, *os.environ} if os.environ.get(name) != given.get(name)}
    added = [each for each in sys.path if each not in late.PATH and not str(each).startswith(sys.prefix)]
    variables: dict[str, Any] = {_SETTINGS: _Call(make_settings, folder, added, changed)}
    variables |= {name: value for name, value in namespace.items() if name not in _MODULE_FIELDS}
    for module in randomness.seeded():
        state = request["random"] if module == "random" else getattr(sys.modules[module], _GENERATORS[module][0])()
        variables[f"the seed of {module}"] = _Call(make_generator, module, state)
    cells = {name: "".join(linecache.getlines(name)) for name in list(linecache.cache) if name.startswith("<cell ")}
    start = wire.encode(
        {"names": list(variables), "cells": cells, "missing": request["missing"], "busy": request["busy"]}
    )

    def attempt(progress: attempts.Progress, skipped: dict[int, str]) -> None:
        saver = _Saver(fd, progress, _shared_arrays(variables))
        saver.send(wire.OUTCOME, start)
        for progress.variable, (name, value) in enumerate(variables.items()):
            saver.save(name, value, skipped.get(progress.variable, ""))

    attempts.repeat(attempt)


class _Feed:
    """The file of an unpickler, which is given more later."""

    def __init__(self, content: bytes | bytearray) -> None:
        self.load(content)

    def load(self, content: bytes | bytearray) -> None:
        self._file = io.BytesIO(content)

    def read(self, size: int) -> bytes:
        return self._file.read(size)

    def readinto(self, buffer: memoryview) -> int:
        return self._file.readinto(buffer)

    def readline(self) -> bytes:
        return self._file.readline()


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, buffers: list[bytearray], earlier: list["_Unpickler | str"]) -> None:
        self._feed, self._earlier = _Feed(content), earlier
        super().__init__(self._feed, buffers=buffers)

    def persistent_load(self, reference: Any) -> object:
        where, what = reference
        if isinstance(where, str):
            return getattr(definitions.make_module(where, []), what)
        if isinstance(owner := self._earlier[where], str):
            raise pickle.UnpicklingError(f"it shares an object with {owner}")
        owner._feed.load(what)
        return owner.load()

    def finish(self) -> object:
        try:
            return self.load()
        finally:
            self._feed.load(b"")


def read(file: BinaryIO, namespace: dict[str, Any]) -> dict[str, str]:
    """Returns why each name has not come back."""
    lost: dict[str, str] = {}
    loaded: list[_Unpickler | str] = []
    pieces: list[bytes] = []
    buffers: list[bytearray] = []
    while header := file.read(wire.HEADER.size):
        size, kind, _ = wire.HEADER.unpack(header)
        payload = file.read(size)
        if kind == wire.OUTCOME:
            start = json.loads(payload)
            lost = dict.fromkeys(start["names"], "pickling it or an earlier one did not end")
            lost |= dict.fromkeys(start["missing"], "")
            for name, text in start["cells"].items():
                linecache.cache[name] = (0, None, [f"{line}\n" for line in text.split("\n")[:-1]], name)
        elif kind == wire.VALUE:
            buffers.append(bytearray())
        elif kind == wire.DATA and buffers:
            buffers[-1] += payload
        elif kind == wire.DATA:
            pieces.append(payload)
        else:
            name, failure = (end := json.loads(payload))["name"], end["failure"]
            unpickler = _Unpickler(b"".join(pieces), buffers, loaded)
            pieces, buffers = [], []
            try:
                if failure:
                    raise pickle.PicklingError(failure)
                value = unpickler.finish()
            except BaseException as error:
                lost[name] = _reason(error)
                loaded.append(name)
            else:
                del lost[name]
                loaded.append(unpickler)
                if name.isidentifier() or not name.startswith("the "):
                    namespace[name] = value
    return lost
