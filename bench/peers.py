"""Times what Cellar is compared with. Usage: peers.py NAME COUNT CELL; prints seconds as JSON."""

import gc
import http.client
import importlib
import io
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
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


def _prepare_for_forks(cell: str) -> None:
    os.environ["MPLBACKEND"] = "Agg"
    with redirect_stdout(io.StringIO()):
        for _ in range(3):
            exec(cell, {})
    gc.collect()
    gc.freeze()


def floor(count: int, cell: str) -> list[float]:
    """A bare fork of an interpreter that has already run the very cell, with no confinement at all."""
    _prepare_for_forks(cell)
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


def sandlock(count: int, cell: str) -> list[float]:
    """One sample: the time for that many clones, with their output read. The imports are not counted."""
    _prepare_for_forks(cell)
    readable = [path for path in ("/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev") if os.path.exists(path)]
    readable += [sys.prefix, sys.base_prefix]
    make = importlib.import_module("sandlock").Sandbox
    mapper = make(fs_readable=readable, init_fn=lambda: None, work_fn=lambda _: exec(cell, {}))
    started = time.perf_counter()
    output = make(fs_readable=readable).reduce(["cat"], mapper.fork(count)).stdout
    taken = time.perf_counter() - started
    if output.count(b"dtype") != count:
        raise RuntimeError("not every clone ran the cell")
    return [taken]


def forkserver(count: int, cell: str) -> list[float]:
    """One sample: the time for that many processes from a server that has imported the libraries."""
    os.environ["MPLBACKEND"] = "Agg"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pandas", "matplotlib.pyplot"])

    def run(many: int) -> None:
        children = [context.Process(target=exec, args=(cell, {"print": repr})) for _ in range(many)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        if any(child.exitcode for child in children):
            raise RuntimeError("the cell failed")

    run(1)
    return [_time(lambda: run(count))]


def python_client(count: int, cell: str) -> list[float]:
    """Cellar's own client, against the server in CELLAR_URL."""
    sys.path.insert(0, "clients/python/src")
    with importlib.import_module("cellar").Sandbox() as sandbox:
        return _warm(count, lambda: sandbox.run_code(cell))


def python_caller(count: int, cell: str) -> list[float]:
    """The same with only http.client."""
    connection = http.client.HTTPConnection(os.environ["CELLAR_URL"].removeprefix("http://"))
    headers = {"Authorization": f"Bearer {os.environ['CELLAR_TOKEN']}", "Content-Type": "application/json"}

    def post(path: str, body: object, wanted: str) -> Any:
        connection.request("POST", path, json.dumps(body).encode(), headers)
        return json.load(connection.getresponse())[wanted]

    path = f"/v1/sandboxes/{post('/v1/sandboxes', {}, 'id')}/run"
    return _warm(count, lambda: post(path, {"code": cell}, "cell"))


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


@contextmanager
def _kern(prewarm: int) -> Iterator[Any]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        for name in ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "RUNTIME_DIR"):
            os.environ[f"XDG_{name}"] = tempfile.mkdtemp(dir=temporary)
        image = _kern_image(Path(tempfile.mkdtemp(dir=temporary)))
        kern = importlib.import_module("kern_sandbox")
        with kern.Sandbox(image=image, pyc_cache=False, prewarm=prewarm) as sandbox:
            if sandbox.run_code("print(6 * 7)").stdout.strip() != "42":
                raise RuntimeError("kern did not run a cell")
            yield sandbox


def kern_warm(count: int, cell: str) -> list[float]:
    with _kern(prewarm=0) as sandbox, sandbox.kernel() as kernel:
        return _warm(count, lambda: kernel.run_code(cell))


def kern_prewarmed(count: int, cell: str) -> list[float]:
    """A throw-away cell from kern's pool, which is given time to refill."""
    samples = []
    with _kern(prewarm=2) as sandbox:
        for _ in range(count):
            time.sleep(0.3)
            samples.append(_time(lambda: sandbox.run_code(cell)))
    return samples


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]), sys.argv[3])))
