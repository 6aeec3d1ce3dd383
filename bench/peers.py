"""Times what Cellar is compared with. Usage: peers.py NAME COUNT CELL; prints seconds as JSON."""

import gc
import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

# As Cellar's default of two CPUs sets it.
os.environ.update(OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2")
_WARM_UP = 200


def _time(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _warm(count: int, action: Callable[[], object]) -> list[float]:
    return [_time(action) for _ in range(_WARM_UP + count)][_WARM_UP:]


def floor(count: int, cell: str) -> list[float]:
    """A bare fork of an interpreter that has already run the very cell, with no confinement at all."""
    os.environ["MPLBACKEND"] = "Agg"
    with redirect_stdout(io.StringIO()):
        for _ in range(3):
            exec(cell, {})
    gc.collect()
    gc.freeze()
    samples = []
    for _ in range(count):
        reader, writer = os.pipe()
        started = time.perf_counter()
        if (pid := os.fork()) == 0:
            with redirect_stdout(io.StringIO()):
                exec(cell, {})
            os.write(writer, b"!")
            os._exit(0)
        os.close(writer)
        if not os.read(reader, 1):
            raise RuntimeError("the cell failed")
        samples.append(time.perf_counter() - started)
        os.close(reader)
        os.waitpid(pid, 0)
    return samples


def alone(count: int, cell: str) -> list[float]:
    """What pandas itself takes, after the same pause as Cellar's samples have."""
    os.environ["MPLBACKEND"] = "Agg"
    samples = []
    with redirect_stdout(io.StringIO()):
        for _ in range(3 + count):
            time.sleep(0.1)
            samples.append(_time(lambda: exec(cell, {})))
    return samples[3:]


def process(count: int, cell: str) -> list[float]:
    command = [sys.executable, "-c", cell]
    return [_time(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)) for _ in range(count)]


def _start_ipykernel() -> tuple[Any, Any]:
    manager, client = importlib.import_module("jupyter_client.manager").start_new_kernel(stderr=subprocess.DEVNULL)
    return manager, client


def _run_in_ipykernel(client: Any, cell: str) -> None:
    reply = client.execute_interactive(cell, output_hook=lambda _: None, timeout=60)
    if reply["content"]["status"] != "ok":
        raise RuntimeError("the cell failed")


def ipykernel_first(count: int, cell: str) -> list[float]:
    importlib.import_module("jupyter_client.manager")
    samples = []
    for _ in range(count):
        started = time.perf_counter()
        manager, client = _start_ipykernel()
        _run_in_ipykernel(client, cell)
        samples.append(time.perf_counter() - started)
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    return samples


def ipykernel_warm(count: int, cell: str) -> list[float]:
    manager, client = _start_ipykernel()
    try:
        return _warm(count, lambda: _run_in_ipykernel(client, cell))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def _kern_image(folder: Path) -> str:
    """Builds an image of this very interpreter, so that kern needs no registry and gets the same Python."""
    root, base = folder / "root", Path(sys.executable).resolve()
    stdlib = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(stdlib, root / stdlib.relative_to("/"), ignore=shutil.ignore_patterns("site-packages", "test"))
    programs = [base, Path("/bin/sh"), Path("/bin/sleep")]
    linked = subprocess.run(["ldd", *programs, *stdlib.glob("lib-dynload/*.so")], capture_output=True, text=True)
    for path in {*programs, *map(Path, re.findall(r"(/\S+) \(0x", linked.stdout))}:
        target = root / path.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    (root / "usr/local/bin").mkdir(parents=True, exist_ok=True)
    for name in ("python", "python3"):
        if not (link := root / "usr/local/bin" / name).exists():
            link.symlink_to(base)
    (folder / "Containerfile").write_text("FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/bin\n")
    kern = Path(sys.executable).with_name("kern")
    subprocess.run([kern, "build", "-t", "cellar-bench", folder], check=True, stdout=subprocess.DEVNULL)
    return "cellar-bench"


def kern_warm(count: int, cell: str) -> list[float]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        for name in ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "RUNTIME_DIR"):
            os.environ[f"XDG_{name}"] = tempfile.mkdtemp(dir=temporary)
        image = _kern_image(Path(tempfile.mkdtemp(dir=temporary)))
        kern = importlib.import_module("kern_sandbox")
        with kern.Sandbox(image=image, pyc_cache=False) as sandbox, sandbox.kernel() as kernel:
            if kernel.run_code("print(6 * 7)").stdout.strip() != "42":
                raise RuntimeError("kern did not run a cell")
            return _warm(count, lambda: kernel.run_code(cell))


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (floor, alone, process, ipykernel_first, ipykernel_warm, kern_warm)}
    print(json.dumps(peers[sys.argv[1]](int(sys.argv[2]), sys.argv[3])))
