"""The supervisor's kernel, with the test playing its process, its standby, the clock and the host."""

import itertools
import json
import os
import random
import resource
import signal
import socket
import tempfile
import unittest
from unittest import mock

from cellar_guest import wire
from cellar_guest.kernel.channel import RESTART, WORKS_WHILE_IDLE
from cellar_guest.supervisor import context, kernels, memory, standbys
from cellar_guest.supervisor.kernels import CLOSED, IDLE, RESTARTING, RESTORING, RUNNING, STOPPED
from cellar_guest.supervisor.link import Call

# Above any number that Linux gives a process.
PIDS = itertools.count(1 << 23)


class Process:
    """The far end of a kernel's or a standby's channel."""

    def __init__(self, fd):
        self.pid = next(PIDS)
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(False)
        self.passed = []

    def received(self):
        """Returns the kinds of the frames that have come since the last call."""
        buffer = bytearray()
        try:
            while (message := socket.recv_fds(self.socket, 1 << 16, 1))[0]:
                buffer += message[0]
                self.passed += message[1]
        except (BlockingIOError, ConnectionResetError):
            pass
        return [frame[0] for frame in iter(lambda: wire.take_frame(buffer), None)]


class Host:
    closed = False

    def __init__(self):
        self.frames = []

    def send(self, kind, number, payload=b""):
        self.frames.append((kind, number, payload))

    def flush(self):
        pass

    def replies(self, number):
        return [json.loads(payload) for kind, call, payload in self.frames if (kind, call) == (wire.DONE, number)]


class KernelTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        self.killed, self.interrupted, self.started = [], [], []
        for module, name, replacement in (
            (kernels, "start_kernel", self.start_process),
            (kernels, "signal_group", lambda pid, _: self.killed.append(pid)),
            (kernels, "kill_remains", lambda _: None),
            (kernels, "interrupt_cell", lambda pid, *_: self.interrupted.append(pid)),
            (kernels, "_LONG_CELL_SECONDS", 3600),
            (kernels.Tracer, "_obstacle", "the processes are not real"),
            (standbys, "signal_group", lambda pid, _: self.killed.append(pid)),
            (standbys, "is_child", lambda pid: pid >= 1 << 23),
        ):
            patch = mock.patch.object(module, name, replacement)
            patch.start()
            self.addCleanup(patch.stop)
        roots = {".": folder.name, "/tmp": folder.name}
        self.context = context.Context({"layer": f"{folder.name}/layer", "roots": roots}, set())
        self.context.settings = {"recovery": True, "fresh": True}
        self.host, self.calls, self.numbers = Host(), {}, itertools.count(1)
        self.kernel = kernels.Kernel(self.context, "default")

    def track(self, fd):
        process = Process(fd)
        self.addCleanup(process.socket.close)
        return process

    def start_process(self, channel, *_):
        self.process = self.track(os.dup(channel))
        self.started.append(self.process)
        return self.process.pid

    def flush(self):
        while self.context.loop.before_waiting:
            self.context.loop.before_waiting.pop()()

    def submit(self):
        number = next(self.numbers)
        self.kernel.submit(kernels.Cell(Call(self.host, self.calls, number), b"\npass", rehearsal=False))
        self.flush()
        return number

    def checkpoint(self):
        number = next(self.numbers)
        self.kernel.checkpoint(Call(self.host, self.calls, number))
        return number

    def send(self, kind, payload=None, flags=0):
        self.process.socket.sendall(wire.frame(kind, flags, b"" if payload is None else wire.encode(payload)))
        self.kernel._link.read()
        self.flush()

    def run_cell(self, flags=0):
        number = self.submit()
        self.send(wire.DONE, flags=flags)
        return number

    def fork_standby(self):
        """Answers the request for a standby, which must have come."""
        self.process.received()
        standby = self.track(self.process.passed.pop())
        self.send(wire.STANDBY, {"pid": standby.pid})
        return standby

    def run_cell_with_standby(self):
        self.run_cell()
        self.checkpoint()
        return self.fork_standby()

    def end(self, process, status=signal.SIGKILL):
        process.socket.close()
        with mock.patch.object(os, "wait4", side_effect=[(process.pid, status, resource.getrusage(0)), (0, 0, None)]):
            self.context.reap()
        self.flush()

    def fire(self, timer):
        del self.context.loop.timers[timer]
        timer()

    def reply(self, number):
        (reply,) = self.host.replies(number)
        return {name: value for name, value in reply.items() if name not in ("cpu", "peak")}

    def test_cells_run_one_at_a_time_in_one_process(self):
        self.assertEqual(self.kernel.state, STOPPED)
        first, second = self.submit(), self.submit()
        self.assertEqual((self.kernel.state, self.process.received()), (RUNNING, [wire.CONFIGURE, wire.CELL]))
        self.send(wire.DONE)
        self.assertEqual((self.reply(first), self.host.replies(second)), ({"cell": 1}, []))
        self.send(wire.DONE)
        self.assertEqual((self.reply(second), self.kernel.state, len(self.started)), ({"cell": 2}, IDLE, 1))

    def test_a_process_that_cannot_start_fails_only_that_cell(self):
        with mock.patch.object(kernels, "start_kernel", side_effect=BlockingIOError(11, "no room")):
            self.assertEqual(self.reply(self.submit())["error"], "no room")
        self.assertEqual(self.kernel.state, STOPPED)
        self.assertEqual(self.reply(self.run_cell()), {"cell": 1})

    def test_a_death_with_no_standby_loses_the_variables(self):
        cell, waiting = self.submit(), self.submit()
        self.end(self.process, signal.SIGSEGV)
        lost = {"died": 139, "state": "lost", "recovery": {"reason": "no copy had been made yet"}, "cell": 1}
        self.assertEqual(self.reply(cell), lost)
        self.send(wire.DONE)
        self.assertEqual((self.reply(waiting), len(self.started)), ({"cell": 2}, 2))

    def test_the_standby_takes_over_before_the_cell_is_answered(self):
        standby = self.run_cell_with_standby()
        cell = self.submit()
        self.end(self.process)
        self.assertEqual((self.kernel.state, standby.received()), (RESTORING, [wire.RESTORE]))
        self.assertEqual(self.host.replies(cell), [])
        self.process = standby
        self.send(wire.RESTORE, {"missing": ["a socket"]})
        self.assertEqual(self.reply(cell)["recovery"], {"after_cell": 1, "missing": ["a socket"]})
        self.assertEqual((self.kernel.state, standby.received()), (IDLE, [wire.STANDBY]))

    def test_a_standby_that_does_not_wake_is_killed(self):
        standby = self.run_cell_with_standby()
        cell = self.submit()
        self.end(self.process, signal.SIGABRT)
        self.fire(self.kernel._kill)
        self.assertEqual(self.killed, [standby.pid])
        self.end(standby)
        reply = self.reply(cell)
        self.assertEqual((reply["died"], reply["recovery"]), (134, {"reason": "the copy failed to start"}))

    def test_a_death_between_cells_is_told_once(self):
        self.end(self.run_cell_with_standby())
        self.end(self.process)
        recovery = {"reason": "the copy was killed too", "before_cell": True}
        self.assertEqual(self.reply(self.run_cell()), {"state": "lost", "recovery": recovery, "cell": 2})
        self.assertEqual(self.reply(self.run_cell()), {"cell": 3})

    def test_a_memory_kill_just_before_a_cell_is_out_of_memory(self):
        self.run_cell()
        self.context.watchdog.victim, self.context.watchdog.kills = self.process.pid, 1
        cell = self.submit()
        self.end(self.process)
        self.assertIs(self.reply(cell).get("out_of_memory"), True)
        self.assertEqual(self.context.watchdog.victim, 0)

    def test_the_memory_watch_sleeps_only_while_the_kernel_rests(self):
        watchdog = self.context.watchdog
        watchdog.limit = 1 << 30
        for flags, watched in ((0, False), (WORKS_WHILE_IDLE, True), (0, False)):
            self.run_cell(flags)
            with mock.patch.object(memory.os, "listdir", return_value=[str(self.process.pid)]):
                self.fire(watchdog.check)
            self.assertEqual(watchdog.check in self.context.loop.timers, watched)

    def test_an_interrupt_becomes_a_kill(self):
        cell = self.submit()
        self.kernel.interrupt()
        self.kernel.interrupt()
        self.assertEqual((self.interrupted, self.killed), ([self.process.pid], []))
        self.fire(self.kernel._kill)
        self.assertEqual(self.killed, [self.process.pid])
        self.end(self.process)
        self.assertIs(self.reply(cell)["interrupted"], True)

    def test_a_cell_that_obeys_its_interrupt_is_not_killed(self):
        self.submit()
        self.kernel.interrupt()
        self.send(wire.DONE)
        self.assertNotIn(self.kernel._kill, self.context.loop.timers)

    def test_a_waiting_cell_is_cancelled_without_an_interrupt(self):
        self.submit()
        waiting = self.submit()
        self.calls[waiting].on_cancel()
        self.assertEqual((self.reply(waiting)["errno"], self.interrupted), ("ECANCELED", []))

    def test_a_restart_ends_the_process_and_its_standby(self):
        standby = self.run_cell_with_standby()
        cell = self.run_cell(RESTART)
        self.assertEqual((self.kernel.state, self.host.replies(cell)), (RESTARTING, []))
        self.end(self.process)
        self.assertEqual((self.kernel.state, self.killed), (STOPPED, [self.process.pid, standby.pid]))
        lost = {"state": "lost", "recovery": {"reason": "the cell restarted the kernel"}, "cell": 2}
        self.assertEqual(self.reply(cell), lost)

    def test_a_checkpoint_waits_for_a_standby_of_the_last_cell(self):
        self.run_cell()
        self.fire(self.kernel._make_standby)
        self.run_cell()
        checkpoint = self.checkpoint()
        stale = self.fork_standby()
        self.assertEqual(self.host.replies(checkpoint), [])
        self.fork_standby()
        self.assertEqual((self.reply(checkpoint), self.killed), ({}, [stale.pid]))

    def test_frames_out_of_turn_change_nothing(self):
        self.run_cell()
        before = len(self.host.frames)
        for kind in (wire.DONE, wire.RESTORE, wire.STANDBY, wire.DISPLAY):
            self.send(kind, {"pid": next(PIDS)}, RESTART)
        self.assertEqual((self.kernel.state, len(self.host.frames), self.killed), (IDLE, before, []))

    def test_a_standby_must_be_a_child(self):
        self.run_cell()
        self.checkpoint()
        self.send(wire.STANDBY, {"pid": 1})
        self.end(self.process)
        self.assertEqual(self.kernel.state, STOPPED)

    def test_every_call_is_answered_once_in_any_order_of_events(self):
        def answer():
            self.process.received()
            if self.kernel.state == RESTORING:
                self.send(wire.RESTORE, {"missing": []})
            elif self.process.passed:
                standby = self.fork_standby()
                sleepers[standby.pid] = standby
            else:
                self.send(wire.DONE, flags=dice.choice((0, 0, 0, RESTART)))

        def die():
            self.end(self.process)
            if self.kernel.state == RESTORING:
                self.process = sleepers[self.kernel._pid]

        seen = set()
        for seed in range(30):
            dice, sleepers = random.Random(seed), {}
            self.kernel = kernels.Kernel(self.context, "default")
            for _ in range(40):
                events = [self.submit, self.checkpoint, self.kernel.interrupt]
                dice.choice(events if self.kernel.state == STOPPED else [*events, *[answer] * 4, die])()
                seen.add(self.kernel.state)
            self.kernel.close()
            seen.add(self.kernel.state)
            self.assertEqual((self.calls, self.context.watchdog.busy, self.context.on_exit), ({}, 0, {}), seed)
        self.assertEqual(seen, {STOPPED, IDLE, RUNNING, RESTARTING, RESTORING, CLOSED})
