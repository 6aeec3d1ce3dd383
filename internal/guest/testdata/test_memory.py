"""The memory watchdog, with a real worker and the test playing the clock."""

import os
import subprocess
import sys
import unittest
from unittest import mock

from cellar_guest.supervisor import memory
from cellar_guest.supervisor.loop import Loop


@unittest.skipUnless(sys.platform == "linux", "it reads /proc")
class SlowlyDyingWorkerTest(unittest.TestCase):
    def setUp(self):
        command = [sys.executable, "-c", "print(flush=True); input()", "multiprocessing"]
        self.worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(self.worker.communicate)
        self.addCleanup(self.worker.kill)
        self.worker.stdout.readline()
        self.loop, self.interrupt = Loop(), mock.Mock()
        self.watchdog = memory.Watchdog(self.loop, ".")
        self.watchdog.watches[os.getpgrp()] = memory.Watch(self.interrupt)
        with mock.patch.object(memory.os, "kill"):
            self.watchdog._kill(self.worker.pid)

    def pass_time(self):
        for _ in range(3):
            for callback in list(self.loop.timers):
                del self.loop.timers[callback]
                callback()

    def die(self):
        self.worker.kill()
        os.waitid(os.P_PID, self.worker.pid, os.WEXITED | os.WNOWAIT)
        self.pass_time()

    def test_the_cell_is_ended_only_after_the_death(self):
        self.pass_time()
        self.interrupt.assert_not_called()
        self.die()
        self.interrupt.assert_called_once()

    def test_a_cell_that_ends_first_is_left_alone(self):
        self.watchdog.forget(os.getpgrp())
        self.die()
        self.interrupt.assert_not_called()
        self.assertEqual(self.loop.timers, {})
