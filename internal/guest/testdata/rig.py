"""A real supervisor's kernels in this very process, with the test as the host and its store."""

import ctypes
import hashlib
import itertools
import json
import os
import signal
import sys
import tempfile
import time
import unittest
from unittest import mock

from cellar_guest import imaging, late, layer, wire
from cellar_guest.supervisor.context import Context
from cellar_guest.supervisor.kernels import CLOSED, Cell, Kernel
from cellar_guest.supervisor.link import Call


class Store:
    def __init__(self, folder):
        self.folder, self.mappable, self.written = folder, True, 0

    def add(self, content):
        name = hashlib.sha256(content).hexdigest()
        self.written += len(content)
        if not os.path.exists(f"{self.folder}/{name}"):
            with open(f"{self.folder}/{name}", "wb") as file:
                file.write(content)
        return name

    def keep(self, name):
        os.stat(f"{self.folder}/{name}")

    def share(self, name):
        return os.path.exists(f"{self.folder}/{name}")

    def open(self, name):
        return os.open(f"{self.folder}/{name}", os.O_RDONLY)


class Host:
    closed = False

    def __init__(self):
        self.frames = []

    def send(self, kind, number, payload=b""):
        self.frames.append((kind, payload))

    def flush(self):
        pass

    def joined(self, kind):
        return b"".join(payload for each, payload in self.frames if each == kind)


class Done(BaseException):
    pass


@unittest.skipIf(imaging.obstacle(), imaging.obstacle())
class RigTest(unittest.TestCase):
    def setUp(self):
        late.load()
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # orphans come to us
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        self.folder = os.path.realpath(folder.name)
        for name in ("work", "parts", "system", "site"):
            os.mkdir(f"{self.folder}/{name}")
        self.work = f"{self.folder}/work"
        # A kernel expects the package layer on its path.
        for patch in (
            mock.patch.object(layer, "site_packages", lambda _: f"{self.folder}/site"),
            mock.patch.object(sys, "path", [*sys.path, f"{self.folder}/site"]),
        ):
            patch.start()
            self.addCleanup(patch.stop)
        self.store = Store(f"{self.folder}/parts")
        self.context = Context({"layer": f"{self.folder}/layer", "roots": {".": self.work, "/tmp": self.work}}, set())
        self.context.library_descriptors = set()
        self.context.settings = {"recovery": True, "output": 1 << 20, "displays": 1 << 20}
        self.addCleanup(self.context.reap)
        self.names = itertools.count()

    def new_kernel(self):
        kernel = Kernel(self.context, f"kernel{next(self.names)}")
        self.addCleanup(lambda: kernel.state == CLOSED or kernel.close())
        return kernel

    def until(self, holds, seconds=60):
        loop, deadline = self.context.loop, time.monotonic() + seconds

        def look():
            self.context.reap()
            if holds():
                raise Done
            self.assertLess(time.monotonic(), deadline, "gave up waiting")
            loop.after(0.001, look)

        loop.after(0, look)
        try:
            loop.run()
        except Done:
            pass

    def execute(self, kernel, code):
        """Runs a cell and then makes a standby."""
        host, calls = Host(), {}
        kernel.submit(Cell(Call(host, calls, 1), b"\n" + code.encode(), rehearsal=False))
        self.until(lambda: not calls)
        kernel.checkpoint(Call(Host(), calls, 2))
        self.until(lambda: not calls)
        result = json.loads(host.joined(wire.DONE)) | json.loads(host.joined(wire.OUTCOME) or "{}")
        result["value"], result["stderr"] = host.joined(wire.VALUE), host.joined(wire.STDERR).decode()
        result["stdout"] = host.joined(wire.STDOUT).decode()
        return result

    def run_ok(self, kernel, code):
        """Returns what a cell that must succeed has printed."""
        result = self.execute(kernel, code)
        self.assertFalse(result.keys() & {"error", "died", "state"} or result["stderr"], result)
        return result["stdout"].strip()

    def check(self, kernel, expression, want):
        self.assertEqual(self.run_ok(kernel, f"print(repr(({expression})))"), repr(want))

    def fails(self, kernel, code, error):
        self.assertEqual(self.execute(kernel, code).get("error", {}).get("name"), error)

    def crash(self, kernel, code=""):
        """Returns what the restore names."""
        result = self.execute(kernel, f"{code}\nimport os\nos.kill(os.getpid(), {int(signal.SIGKILL)})")
        self.assertEqual(result.get("state"), "restored", result)
        return result["recovery"]["missing"]

    def save(self, kernel):
        frozen = []

        def attempt():
            try:
                frozen.append(kernel.freeze())
                frozen[-1].let_kernel_go()
            except BlockingIOError:
                pass
            return frozen

        self.until(attempt)
        description = json.loads(json.dumps(frozen[0].write(self.store)))
        frozen[0].close(description)
        self.named_at_save = frozen[0].missing
        return json.loads(json.dumps(description))

    def restore(self, description, missing=()):
        kernel, answers = self.new_kernel(), []
        kernel.load_image(description, self.store)
        kernel.wake(answers.append)
        self.until(lambda: answers)
        self.missing = answers[0]
        if missing is not None:
            self.assertEqual(self.missing, list(missing))
        return kernel
