"""Run the Python that a language model writes, in a Cellar sandbox.

with Sandbox() as sandbox:
    print(sandbox.run_code("6 * 7").text)
"""

from ._blocking import Command, Kernel, Sandbox, Watch
from ._commands import AsyncCommand
from ._errors import CapacityError, CellarError, InvalidRequestError, SandboxGoneError, UnreachableError
from ._options import Limits, Options, RunOptions, Secret, ServerOptions
from ._previews import Preview
from ._results import Artifact, Display, ExecutionError, File, FileInfo, Recovery, Result, SandboxInfo, Snapshot
from ._sandbox import AsyncKernel, AsyncSandbox
from ._watches import AsyncWatch, Change

__all__ = [
    "Artifact",
    "AsyncCommand",
    "AsyncKernel",
    "AsyncSandbox",
    "AsyncWatch",
    "CapacityError",
    "CellarError",
    "Change",
    "Command",
    "Display",
    "ExecutionError",
    "File",
    "FileInfo",
    "InvalidRequestError",
    "Kernel",
    "Limits",
    "Options",
    "Preview",
    "Recovery",
    "Result",
    "RunOptions",
    "Sandbox",
    "SandboxGoneError",
    "SandboxInfo",
    "Secret",
    "ServerOptions",
    "Snapshot",
    "UnreachableError",
    "Watch",
]
