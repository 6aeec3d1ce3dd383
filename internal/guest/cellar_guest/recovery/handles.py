"""After a restore, mends or breaks the objects that stand for threads and child processes.

Left alone they would wait forever, or report success for a child that is not ours.
"""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Any

_LOST = "it was lost when the kernel was restored"
_LOKY = "joblib.externals.loky"
_abandoned: list[object] = []
# The descriptors and the addresses of semaphores that libraries make again by themselves.
replaced: set[int] = set()


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def thread_names() -> list[str]:
    threading = sys.modules.get("threading")
    others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()] if threading else []
    # Pools are named as a whole, or mended.
    pooled = ("ThreadPoolExecutor", "asyncio_", "QueueFeeder", "ExecutorManager", "tqdm_monitor")
    return [
        f"the thread {each.name}" for each in others if not each.name.startswith(pooled) and "_handle_" not in each.name
    ]


def _popen(process: Any) -> str:
    if getattr(process, "pid", None) is None or process.returncode is not None:  # it never started, or has ended
        return ""
    with suppress(OSError), open(f"/proc/{process.pid}/stat", "rb") as file:
        if int(file.read().rpartition(b")")[2].split()[1]) == os.getppid():  # an orphan of the dead kernel
            os.kill(process.pid, signal.SIGKILL)
    process.returncode = -signal.SIGKILL
    return f"the child process {process.args!r:.80}"


def _process(process: Any) -> str:
    if process._popen is None or process._popen.returncode is not None:
        return ""
    process._parent_pid, process._popen.returncode = os.getpid(), -signal.SIGKILL
    return "" if "Worker" in process.name or "Loky" in process.name else f"the process {process.name}"


def _pool(pool: Any) -> str:
    if pool._state == "TERMINATE":
        return ""
    pool._state = "TERMINATE"
    pool._terminate = lambda: None
    for job in list(pool._cache.values()):
        if hasattr(job, "_items"):  # from imap
            job._cond = type(job._cond)()
            job._items.append((False, RuntimeError(_LOST)))
            job._length = job._index
        else:
            job._success, job._value = False, RuntimeError(_LOST)
            job._event.set()
    return "a multiprocessing pool"


def _process_executor(executor: Any) -> str:
    if executor._shutdown_thread:
        return ""
    executor._broken, executor._executor_manager_thread, executor._executor_manager_thread_wakeup = _LOST, None, None
    return "a ProcessPoolExecutor"


def _thread_executor(executor: Any) -> str:
    # With no record of workers, it starts new ones.
    executor._threads.clear()
    executor._idle_semaphore = type(executor._idle_semaphore)(0)
    executor._work_queue = type(executor._work_queue)()
    return ""


def _future(future: Any) -> str:
    if future.done():
        return ""
    future._condition = type(future._condition)()
    future.set_exception(RuntimeError(_LOST))
    return "unfinished futures"


def _queue(queue: Any) -> str:
    if queue._closed:
        return ""
    queue.close()
    return "" if type(queue).__name__ == "_SafeQueue" else "a multiprocessing queue"  # the first is an executor's


def _server(server: Any) -> str:
    server._BaseServer__is_shut_down.set()  # which shutdown() waits for
    return ""


def _joblib_executor(executor: Any) -> str:
    # With none to reuse, joblib starts another. Finalizing this one would only print errors.
    executor._flags.broken = RuntimeError(_LOST)
    vars(sys.modules[f"{_LOKY}.reusable_executor"])["_executor"] = None
    _abandoned.append(executor)
    if executor._call_queue is None:  # it was shut down
        return ""
    replaced.update(worker.sentinel for worker in executor._processes.values())
    for pipe in (executor._call_queue, executor._result_queue, executor._executor_manager_thread_wakeup):
        replaced.update((pipe._reader._handle, pipe._writer._handle))
    return ""


def _joblib_lock(lock: Any) -> str:
    replaced.add(lock._semlock.handle)
    return ""


_MENDERS = (
    ("subprocess", "Popen", _popen),
    ("multiprocessing.process", "BaseProcess", _process),
    ("multiprocessing.pool", "Pool", _pool),
    ("multiprocessing.queues", "Queue", _queue),
    ("concurrent.futures.process", "ProcessPoolExecutor", _process_executor),
    ("concurrent.futures.thread", "ThreadPoolExecutor", _thread_executor),
    ("concurrent.futures._base", "Future", _future),
    ("socketserver", "BaseServer", _server),
    (f"{_LOKY}.process_executor", "ProcessPoolExecutor", _joblib_executor),
    (f"{_LOKY}.backend.synchronize", "SemLock", _joblib_lock),
)


def mend() -> list[str]:
    """Returns the names of what the user has to make again."""
    menders, lost = {}, []
    for module, name, mender in _MENDERS:
        if isinstance(kind := getattr(sys.modules.get(module), name, None), type):
            menders[kind] = mender
        elif module in sys.modules:
            lost.append(f"any {name} of {module}")
    kinds = tuple(menders)
    replaced.clear()
    for value in gc.get_objects():
        if issubclass(type(value), kinds):
            mender = next(menders[kind] for kind in kinds if isinstance(value, kind))
            try:
                lost.append(mender(value))
            except AttributeError:  # the menders use private fields, which another version may have renamed
                lost.append(f"a {type(value).__name__} of {type(value).__module__}")
    for module in ("multiprocessing.resource_tracker", f"{_LOKY}.backend.resource_tracker"):
        if tracker := getattr(sys.modules.get(module), "_resource_tracker", None):
            replaced.add(tracker._fd)
            tracker._fd = tracker._pid = None
    return lost
