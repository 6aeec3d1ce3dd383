"""After a restore, mends or breaks the objects that stand for child processes, and for threads if those are gone.

Left alone they would wait forever, or report success for a child that is not ours.
"""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from .. import read_stat
from .descriptors import is_dead

_LOST = "it was lost when the kernel was restored"
_LOKY = "joblib.externals.loky"
_abandoned: list[object] = []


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


def _silence(*threads: Any) -> None:
    """These end with an error as soon as they find their pipes dead."""
    for thread in threads:
        if thread is not None:
            thread._invoke_excepthook = lambda _: None


class Losses:
    def __init__(self, threads_survive: bool, children_linger: bool, names: dict[str, str] | None = None) -> None:
        """`names` has what a save called each child, so that none is named twice."""
        self._names = names or {}
        # The descriptors that libraries make again by themselves, and the children that some object stood for.
        self.replaced: set[int] = set()
        self.pids: set[int] = set()
        self._threads_survive = threads_survive
        self._children_linger = children_linger

    def mend(self) -> list[str]:
        """Returns the names of what the user has to make again."""
        known = [
            ("subprocess", "Popen", self._popen),
            ("multiprocessing.process", "BaseProcess", self._process),
            ("multiprocessing.pool", "Pool", self._pool),
            ("multiprocessing.queues", "Queue", self._queue),
            ("concurrent.futures.process", "ProcessPoolExecutor", self._process_executor),
            ("socketserver", "BaseServer", self._server),
            (f"{_LOKY}.process_executor", "ProcessPoolExecutor", self._joblib_executor),
        ]
        if not self._threads_survive:
            known.append(("concurrent.futures.thread", "ThreadPoolExecutor", self._thread_executor))
            known.append(("concurrent.futures._base", "Future", self._future))
        menders, lost = {}, []
        for module, name, mender in known:
            if isinstance(kind := getattr(sys.modules.get(module), name, None), type):
                menders[kind] = mender
            elif module in sys.modules:
                lost.append(f"any {name} of {module}")
        kinds = tuple(menders)
        for value in gc.get_objects():
            if issubclass(type(value), kinds):
                mender = next(menders[kind] for kind in kinds if isinstance(value, kind))
                try:
                    lost.append(mender(value))
                except AttributeError:  # the menders use private fields, which another version may have renamed
                    lost.append(f"a {type(value).__name__} of {type(value).__module__}")
        self._forget_helpers()
        return lost

    def _forget_helpers(self) -> None:
        """multiprocessing starts these processes again when it has no record of them."""
        for module in ("multiprocessing.resource_tracker", f"{_LOKY}.backend.resource_tracker"):
            if tracker := getattr(sys.modules.get(module), "_resource_tracker", None):
                self.replaced.add(tracker._fd)
                self.pids.add(tracker._pid)
                tracker._fd = tracker._pid = None
        if server := getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None):
            self.replaced.add(server._forkserver_alive_fd)
            self.pids.add(server._forkserver_pid)
            server._forkserver_address = server._forkserver_alive_fd = server._forkserver_pid = None

    def _popen(self, process: Any) -> str:
        if getattr(process, "pid", None) is None or process.returncode is not None:  # it never started, or has ended
            return ""
        self.pids.add(process.pid)
        with suppress(OSError):
            # An orphan of the dead kernel. In another sandbox, the number means nothing.
            if self._children_linger and int(read_stat(f"/proc/{process.pid}/stat")[1]) == os.getppid():
                os.kill(process.pid, signal.SIGKILL)
        process.returncode = -signal.SIGKILL
        process._handle_exitstatus = lambda *_: None  # a thread that waits for it would take "no such child" for 0
        return self._names.get(str(process.pid)) or f"the child process {process.args!r:.80}"

    def _process(self, process: Any) -> str:
        if process._popen is None or process._popen.returncode is not None:
            return ""
        self.pids.add(process._popen.pid)
        process._parent_pid, process._popen.returncode = os.getpid(), -signal.SIGKILL
        return "" if "Worker" in process.name or "Loky" in process.name else f"the process {process.name}"

    def _pool(self, pool: Any) -> str:
        is_whole = self._threads_survive and not is_dead(pool._change_notifier._reader._handle)
        if pool._state == "TERMINATE" or is_whole:
            return ""
        helpers = pool._worker_handler, pool._task_handler, pool._result_handler
        _silence(*helpers)
        for each in (pool, *helpers):
            each._state = "TERMINATE"
        pool._terminate = lambda: None
        pool._taskqueue.put(None)
        for job in list(pool._cache.values()):
            if hasattr(job, "_items"):  # from imap
                if not self._threads_survive:
                    job._cond = type(job._cond)()
                with job._cond:
                    job._items.append((False, RuntimeError(_LOST)))
                    job._length = job._index
                    job._cond.notify_all()
            else:
                job._success, job._value = False, RuntimeError(_LOST)
                job._event.set()
        return "a multiprocessing pool"

    def _process_executor(self, executor: Any) -> str:
        if executor._shutdown_thread or self._threads_survive and not is_dead(executor._result_queue._reader._handle):
            return ""
        _silence(executor._executor_manager_thread)
        executor._broken, executor._executor_manager_thread, executor._executor_manager_thread_wakeup = (
            _LOST,
            None,
            None,
        )
        self._fail_work(executor)
        return "a ProcessPoolExecutor"

    def _fail_work(self, executor: Any) -> None:
        while executor._pending_work_items:
            self._future(executor._pending_work_items.popitem()[1].future)

    def _thread_executor(self, executor: Any) -> str:
        # With no record of workers, it starts new ones.
        executor._threads.clear()
        executor._idle_semaphore = type(executor._idle_semaphore)(0)
        executor._work_queue = type(executor._work_queue)()
        return ""

    def _future(self, future: Any) -> str:
        if not self._threads_survive:
            future._condition = type(future._condition)()
        if future.done():
            return ""
        future.set_exception(RuntimeError(_LOST))
        return "unfinished futures"

    def _queue(self, queue: Any) -> str:
        if queue._closed or not is_dead(queue._reader._handle):
            return ""
        _silence(queue._thread)
        queue.close()
        return "" if type(queue).__name__ == "_SafeQueue" else "a multiprocessing queue"  # the first is an executor's

    def _server(self, server: Any) -> str:
        server._BaseServer__shutdown_request = True  # or its thread would spin on the dead socket
        server._BaseServer__is_shut_down.set()  # which shutdown() waits for
        return ""

    def _joblib_executor(self, executor: Any) -> str:
        # With none to reuse, joblib starts another. Finalizing this one would only print errors.
        executor._flags.broken = RuntimeError(_LOST)
        vars(sys.modules[f"{_LOKY}.reusable_executor"])["_executor"] = None
        _abandoned.append(executor)
        if executor._call_queue is None:  # it was shut down
            return ""
        _silence(executor._executor_manager_thread)
        self._fail_work(executor)
        self.replaced.update(worker.sentinel for worker in executor._processes.values())
        _abandoned.extend(executor._processes.values())
        executor._processes.clear()  # or its thread would kill whatever has those numbers now
        for pipe in (executor._call_queue, executor._result_queue, executor._executor_manager_thread_wakeup):
            self.replaced.update((pipe._reader._handle, pipe._writer._handle))
        return ""
