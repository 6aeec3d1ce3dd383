"""Top-level await. The loop runs only while a cell awaits or the kernel is idle, so asyncio.run works too."""

from types import CodeType

from ..light import Any
from ..recovery.descriptors import open_descriptors
from .channel import channel
from .source import AWAITS

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Iterable


class Awaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._descriptors: set[int] = set()
        self._abandoned: list[object] = []

    @property
    def has_loop(self) -> bool:
        return self._loop is not None

    @property
    def has_tasks(self) -> bool:
        if self._loop is None:
            return False
        import asyncio

        return bool(asyncio.all_tasks(self._loop))

    def descriptors(self) -> set[int]:
        """Returns the loop's own descriptors, whose loss a user need not hear of."""
        return self._descriptors

    def loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        if self._loop is None or self._loop.is_closed():
            before = set(open_descriptors())
            self._loop = asyncio.new_event_loop()
            self._descriptors = set(open_descriptors()) - before
        asyncio.set_event_loop(self._loop)
        return self._loop

    def run(self, parts: "Iterable[CodeType]", namespace: dict[str, Any]) -> object:
        """Runs the whole of a cell on the loop, so that the lines before its await can make tasks."""
        import asyncio
        import contextvars

        settings: dict[contextvars.ContextVar[Any], Any] = {}

        async def cell() -> object:
            value = None
            try:
                for part in parts:
                    value = eval(part, namespace)
                    if part.co_flags & AWAITS:
                        value = await value
                return value
            finally:
                settings.update(contextvars.copy_context())

        loop = self.loop()
        task = loop.create_task(cell())
        try:
            return loop.run_until_complete(task)
        except BaseException as error:
            if not task.done():  # interrupted while it waited: let its clean-up run
                task.cancel()
                try:
                    loop.run_until_complete(task)
                except (asyncio.CancelledError, Exception) as ending:
                    # That shows where the cell waited. Before 3.11 it is wrapped in another.
                    inner = ending.__context__
                    error.__traceback__ = (inner if isinstance(inner, type(ending)) else ending).__traceback__
            raise error  # before 3.11, a bare raise would put the old traceback back
        finally:
            # A task has a copy of the context, where decimal and NumPy keep their options.
            for variable, value in settings.items():
                variable.set(value)

    def run_while_idle(self) -> None:
        """Lets tasks and servers that cells started go on, until the supervisor has something for us."""
        loop = self._loop
        if loop is None or loop.is_closed() or channel.has_input:
            return
        fd = channel.socket.fileno()
        loop.add_reader(fd, loop.stop)
        try:
            loop.run_forever()
        finally:
            loop.remove_reader(fd)

    def resume(self, lost: set[int]) -> list[str]:
        """Wakes what waits on the descriptors that a restore has lost, so that it fails."""
        loop: Any = self._loop
        if loop is None or loop.is_closed() or not lost:
            return []
        if lost & self._descriptors or not hasattr(loop, "_selector"):
            return self.abandon()
        for key in loop._selector.get_map().values():
            for handle in key.data if key.fd in lost else ():
                if handle is not None and handle._callback != loop._accept_connection:
                    loop.call_soon(handle._run)
        return []

    def abandon(self) -> list[str]:
        """Gives up a loop whose descriptors went with the dead kernel, and names what is lost with it."""
        loop, self._loop, self._descriptors = self._loop, None, set()
        if loop is None:
            return []
        import asyncio

        asyncio.set_event_loop(None)
        tasks = asyncio.all_tasks(loop)
        self._abandoned += [loop, tasks]  # finalizing them would only print warnings
        return [f"{len(tasks)} asyncio tasks"] if tasks else []


awaiter = Awaiter()


def adapt_asyncio(module: Any) -> None:
    """Lets a cell that does not await make tasks and futures. They go on the kernel's loop, and run once it is idle."""
    import functools

    create_running_task = module.create_task

    @functools.wraps(create_running_task)
    def create_task(coroutine: object, **options: object) -> object:
        if module._get_running_loop() is None and channel.is_own_thread():
            return awaiter.loop().create_task(coroutine, **options)  # type: ignore[arg-type]
        return create_running_task(coroutine, **options)

    module.create_task = create_task
    # gather, ensure_future and Future ask the policy, which has no loop after asyncio.run, nor ever from 3.14.
    events = vars(module.events)
    policy = events.get("BaseDefaultEventLoopPolicy") or events["_BaseDefaultEventLoopPolicy"]
    get_current_loop = policy.get_event_loop

    def get_event_loop(self: Any) -> object:
        if channel.is_own_thread() and (self._local._loop is None or self._local._loop.is_closed()):
            return awaiter.loop()
        return get_current_loop(self)

    policy.get_event_loop = get_event_loop
