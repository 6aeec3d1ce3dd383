"""Fails a multiprocessing.Pool's jobs when a signal ends a worker. Python would wait for its result for ever."""

import functools
import threading
from typing import Any

# Each pool has a thread that replaces its workers, and this holds that pool's jobs.
_own = threading.local()


def fail_jobs_of_killed_workers(module: Any) -> None:
    handle_workers, join_exited = module.Pool._handle_workers.__func__, module.Pool._join_exited_workers

    @functools.wraps(handle_workers)
    def remembering_jobs(kind: type, jobs: object, *rest: object) -> None:
        _own.jobs = jobs
        handle_workers(kind, jobs, *rest)

    def noticing_kills(workers: list[Any]) -> object:
        before = list(workers)
        any_exited = join_exited(workers)
        for worker in before:
            if worker not in workers and worker.exitcode < 0:
                error = ChildProcessError(f"a worker of the pool was killed by signal {-worker.exitcode}")
                for job in list(getattr(_own, "jobs", {}).values()):
                    _fail(job, error)
        return any_exited

    module.Pool._handle_workers = classmethod(remembering_jobs)
    module.Pool._join_exited_workers = staticmethod(noticing_kills)


def _fail(job: Any, error: Exception) -> None:
    """Nothing says which job the worker had, so all fail, as in concurrent.futures."""
    if job._cache.pop(job._job, None) is None:  # it has just finished; from here on, late results are ignored
        return
    if hasattr(job, "_items"):  # from imap
        with job._cond:
            job._items.append((False, error))
            job._length = job._index
            job._cond.notify()
    else:
        job._success, job._value = False, error
        if job._error_callback:
            job._error_callback(error)
        job._event.set()
    job._cache.notifier.put(None)  # a closed pool may now end
