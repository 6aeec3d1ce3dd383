"""Takes requests from any number of hosts, and ends the sandbox when it is no longer wanted."""

import errno
import os
import time

from .. import wire
from ..light import NoReturn, Sequence, from_json, signal, suppress
from . import processes
from .context import Context, signal_group
from .kernels import Cell, Kernel
from .link import Call, Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .saves import Latest

DEFAULT_KERNEL = "default"
_MAX_KERNELS = 32
_MAX_HOSTS = 256
# Calls that the guest starts have this bit in their id.
_GUEST_CALL = 1 << 31


class Host:
    """One connection from a host, with its calls."""

    def __init__(self, supervisor: "Supervisor", reader: int, writer: int) -> None:
        self.calls: dict[int, Call] = {}
        self._supervisor = supervisor
        self._opened = 0
        self.link = Link(supervisor.context.loop, reader, writer, self._on_frame, self._on_close)
        self.link.send(wire.DONE, 0, supervisor.greeting)

    def new_call(self) -> Call:
        self._opened = (self._opened + 1) % _GUEST_CALL
        return Call(self.link, self.calls, _GUEST_CALL | self._opened)

    def _on_frame(self, kind: int, number: int, payload: bytes) -> None:
        if kind == wire.CELL or kind == wire.REQUEST:
            if number not in self.calls:  # a request that is sent twice still runs once
                self._supervisor.serve(self, Call(self.link, self.calls, number), kind, payload)
        elif (call := self.calls.get(number)) is None:
            pass  # it ended while this frame was on its way
        elif kind == wire.DATA:
            call.on_data(payload)
        elif kind == wire.CREDIT and len(payload) == wire.COUNT.size:
            call.credit += wire.COUNT.unpack(payload)[0]
            call.on_credit()
        elif kind == wire.END:
            call.on_end()
        elif kind == wire.CANCEL:
            call.on_cancel()

    def _on_close(self) -> None:
        for call in list(self.calls.values()):
            call.credit = wire.WINDOW
            call.on_credit()
            call.on_cancel()
        self._supervisor.on_hangup(self)


class Supervisor:
    def __init__(self, plan: wire.Json, connection: set[int]) -> None:
        self.context = Context(plan, connection)
        self._plan = plan
        self.greeting = wire.encode({"protocol": wire.PROTOCOL, "left_out": plan.get("left_out", "")})
        self._hosts: list[Host] = []
        self._latest: Host | None = None
        self._kernels: dict[str, Kernel] = {}
        self._latest_save: Latest | None = None
        self._ttl = float(plan.get("ttl", 0))
        self._last_used = time.monotonic()

    def run(self, reader: int, writer: int) -> None:
        context = self.context
        os.chdir(context.workspace)
        wakeups, wake = os.pipe()
        os.set_blocking(wakeups, False)
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A PID 1 gets no signal from its own namespace unless it has a handler.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        context.loop.on_readable(wakeups, lambda: self._on_wakeup(wakeups))
        self._hosts.append(Host(self, reader, writer))
        if address := self._plan.get("listen"):
            self._listen(address)
        self._hosts[0].link.flush()
        if self._plan.get("start_kernel"):
            with suppress(OSError):  # the first cell tries again, and says what is lacking
                self._kernel(DEFAULT_KERNEL).start()
        context.changes.report({})
        self._expire_if_due()
        context.loop.run()

    def _on_wakeup(self, wakeups: int) -> None:
        with suppress(BlockingIOError):
            os.read(wakeups, 4096)
        self.context.reap()

    def _listen(self, address: str) -> None:
        import socket

        def accept() -> None:
            with suppress(OSError):
                fd = listener.accept()[0].detach()
                if len(self._hosts) < _MAX_HOSTS:
                    self._hosts.append(Host(self, fd, fd))
                else:
                    os.close(fd)

        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        listener.listen()
        self.context.loop.on_readable(listener.fileno(), accept)

    def on_hangup(self, host: Host) -> None:
        self._hosts.remove(host)
        if self._latest is host:
            self._latest = None
        if not self._plan.get("listen"):
            raise SystemExit

    def _expire_if_due(self) -> None:
        if self._ttl:
            now = time.monotonic()
            if self.context.watchdog.busy:
                self._last_used = now
            if now >= self._last_used + self._ttl:
                raise SystemExit
            self.context.loop.after(min(self._last_used + self._ttl - now, self._ttl / 10), self._expire_if_due)

    def _kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            if len(self._kernels) >= _MAX_KERNELS:
                raise OSError(errno.EAGAIN, f"the sandbox already has {_MAX_KERNELS} kernels")
            if ":" in name and not name.startswith("reset:"):  # which the first release's replicas use for a Python
                from .drivers import DrivenKernel

                self._kernels[name] = DrivenKernel(self.context, name)
            else:
                self._kernels[name] = Kernel(self.context, name)
        return self._kernels[name]

    def serve(self, host: Host, call: Call, kind: int, payload: bytes) -> None:
        head, _, body = payload.partition(b"\n")
        try:
            if kind == wire.CELL:
                self._kernel(head.decode()).submit(Cell(call, body, rehearsal=False))
            else:
                request = from_json(head)
                self._serve_request(call, request, body)
                if request["op"] == "inspect" or request.get("peek"):
                    return
        except OSError as error:
            call.fail(error)
        except (ValueError, KeyError, TypeError) as error:
            call.fail(OSError(errno.EINVAL, f"the request is malformed: {error}"))
        except Exception as error:  # one request is not worth the sandbox
            call.fail(OSError(errno.EIO, f"the request failed: {error!r}"))
        self._latest, self._last_used = host, time.monotonic()

    def _serve_request(self, call: Call, request: wire.Json, body: bytes) -> None:
        operation = request["op"]
        if operation == "shell":
            from .shell import Command

            Command(self.context, call, request, body)
        elif operation == "signal":
            from .shell import Command

            Command.send_signal(request["pid"], request["signal"])
            call.finish()
        elif operation == "resize":
            from .shell import Command

            Command.resize(request)
            call.finish()
        elif operation == "dial":
            from .tunnels import Dial

            Dial(self.context, call, request["port"], bool(request.get("hand_over")))
        elif operation == "trial":
            from .trials import Trial

            self._end_kernels()
            Trial(self.context, call, request, body)
        elif operation == "rehearse":
            self._kernel(DEFAULT_KERNEL).submit(Cell(call, body, rehearsal=True))
        elif operation in ("write_image", "load_image"):
            from . import cached_image

            cached_image.serve(self.context, self._kernel(DEFAULT_KERNEL), call, operation)
        elif operation == "configure":
            try:
                self._configure(request["settings"], request.get("kept") or ())
            except Exception:
                if request.get("unconfirmed"):  # a cell may be close behind, and must not run without its limits
                    raise SystemExit from None
                raise
            call.finish()
        elif operation in ("save", "restore", "freeze"):
            self._serve_saving(call, request)
        elif operation == "watch":
            from . import watches

            watches.serve(self.context, call, request)
        elif operation == "trust":
            from . import trust

            trust.add(self.context, request["authority"])
            call.finish()
        elif operation == "renew":
            self._ttl, self._last_used = float(request["ttl"]), time.monotonic()
            self._expire_if_due()
            call.finish()
        elif operation == "inspect":
            from . import inventory

            call.finish({**inventory.describe(self.context, request), "kernels": list(self._kernels)})
        elif "kernel" in request:
            self._control(call, operation, request["kernel"])
        else:
            from . import files

            files.OPERATIONS[operation](self.context, call, request)

    def _end_kernels(self) -> None:
        """Waits for them too, so that their CPU time is not taken for a trial's."""
        pids = list(self.context.on_exit) if self._kernels else []
        while self._kernels:
            self._kernels.popitem()[1].close()
        for pid in pids:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _serve_saving(self, call: Call, request: wire.Json) -> None:
        from . import restores, saves

        latest = self._latest_save = self._latest_save or saves.Latest()
        if request["op"] == "save":
            saves.Save(self.context, self._kernels, latest, call)
        elif request["op"] == "restore":
            restores.Restore(self.context, self._kernels, self._kernel, latest, call, request)
        else:
            restores.freeze(self.context, self._kernels, latest)
            call.finish()

    def _control(self, call: Call, action: str, name: str) -> None:
        kernel = self._kernels.get(name)
        if kernel is not None and action == "checkpoint":
            kernel.checkpoint(call)
            return
        if kernel is not None and action == "interrupt":
            kernel.interrupt()
        elif kernel is not None and action == "close":
            self._kernels.pop(name).close()
        elif action == "restart":
            if kernel is not None:
                self._kernels.pop(name).close()
            self._kernel(name).start()
        call.finish()

    def _configure(self, settings: wire.Json, kept: Sequence[str]) -> None:
        context = self.context
        if kept:
            settings["env"] |= {name: value for name, value in context.settings["env"].items() if name in kept}
        if authority := settings.pop("trust", None):
            from . import trust

            settings["env"] = {**trust.add(context, authority), **settings["env"]}
        wire.change_env(context.settings.get("env"), settings.get("env"))
        context.watchdog.limit = settings.get("memory", 0)
        context.watchdog.strict = bool(settings.get("strict_memory"))
        if settings.get("proxy_port") or context.settings.get("proxy_port") or settings.get("functions"):
            from . import tunnels

            tunnels.listen(context, settings, self._new_call)
        context.settings = settings
        for kernel in self._kernels.values():
            kernel.configure()

    def _new_call(self) -> Call | None:
        host = self._latest or (self._hosts[-1] if self._hosts else None)
        return host.new_call() if host else None

    def clean_up(self) -> None:
        """Does by hand what the end of a PID and a mount namespace would."""
        for pid in (*self.context.on_exit, *processes.children()):
            signal_group(pid, signal.SIGKILL)
        for _ in range(100):  # the children of those come to us next
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            if not (children := processes.children()):
                break
            for pid in children:
                signal_group(pid, signal.SIGKILL)
            time.sleep(0.005)
        if folder := self._plan.get("remove"):
            import shutil

            shutil.rmtree(folder, ignore_errors=True)


def supervise(reader: int, writer: int, plan: wire.Json) -> NoReturn:
    supervisor = None
    try:
        supervisor = Supervisor(plan, {reader, writer})
        supervisor.run(reader, writer)
    except Exception:
        import traceback

        os.write(writer, wire.frame(wire.DONE, 0, wire.encode({"error": traceback.format_exc(-3)})))
    finally:
        try:
            if supervisor is not None and os.getpid() != 1:
                supervisor.clean_up()
        finally:
            os._exit(0)
