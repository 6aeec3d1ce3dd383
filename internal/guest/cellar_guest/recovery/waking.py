"""What a kernel does when the supervisor has brought it back with its threads, from a standby or an image."""

import ctypes
import os
import sys
import threading
import time

from ..wire import Json, change_env
from . import clock, databases, descriptors, handles, own_code, randomness, timers


def mend(news: Json, unnamed: set[int]) -> list[str]:
    """Returns the names of what the user has to make again, leaving out the descriptors in `unnamed`.

    `news` is made in the package imaging, maybe by a later Cellar. Its FORMAT says when the meaning changes.
    """
    is_copy, missing = news.get("is_copy", False), news["missing"]
    if sys.version_info < (3, 12) and "_asyncio" in sys.modules:
        _keep_running_loops()
    if is_copy:
        own_code.use()
        if "TZ" in change_env(*news.get("env", (None, None))):  # the sandbox's, at the save and now
            time.tzset()
        clock.make_up_for(news["clock_step"])
        randomness.refresh()
    for thread in threading.enumerate():
        if tid := news["threads"].get(str(thread.native_id)):
            vars(thread)["_native_id"] = tid
    if news.get("calm"):
        missing += _end_threads() + timers.cancel(news["timers"])
    else:
        missing += timers.resume(news["timers"], news.get("elapsed", 0))
    missing += databases.close_connections(set(news["unlocked"]))
    for fd, size in news["grown"].items():
        descriptors.catch_up(int(fd), size)
    losses = handles.Losses(threads_survive=True, children_linger=not is_copy, names=news.get("child_names"))
    # The search visits every object, so it is skipped when there is nothing to find.
    if news["children"] or news["lost"] and threading.active_count() > 1:
        missing += losses.mend()
    missing += [name for pid, name in news.get("child_names", {}).items() if int(pid) not in losses.pids]
    unnamed = unnamed | losses.replaced
    missing += [name for fd, name in news["lost"].items() if int(fd) not in unnamed and descriptors.is_dead(int(fd))]
    missing += news["changed"].values()
    if not is_copy:
        missing += descriptors.unrestored_memory()
    return descriptors.together(missing)


def _keep_running_loops() -> None:
    """Before Python 3.12, asyncio notes the pid beside each thread's loop, and disowns the loop under another."""

    def call(name: str, *arguments: int) -> int:
        function = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))((name, ctypes.pythonapi))
        return int(function(*arguments))

    interval = sys.getswitchinterval()
    # No other thread may take a turn, since one that ended would free the state that we hold.
    sys.setswitchinterval(0.2)
    time.sleep(0)  # after which those that wait go by the new interval
    try:
        state = call("PyInterpreterState_ThreadHead", call("PyInterpreterState_Get"))
        while state:
            own = ctypes.cast(call("_PyThreadState_GetDict", state), ctypes.py_object).value
            if (holder := own.get("__asyncio_running_event_loop__")) is not None:
                after_loop = id(holder) + object.__basicsize__ + ctypes.sizeof(ctypes.c_void_p)
                ctypes.c_int.from_address(after_loop).value = os.getpid()
            state = call("PyThreadState_Next", state)
    finally:
        sys.setswitchinterval(interval)


def _end_threads() -> list[str]:
    """The kernel keeps dying between cells, and one of these may be why."""
    others = set(sys._current_frames()) - {threading.get_ident()}
    names = handles.thread_names()
    for ident in others:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))
    return [*names, *(["the workers of thread pools"] if len(names) < len(others) else [])]
