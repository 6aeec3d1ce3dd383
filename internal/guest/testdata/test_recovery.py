"""Real kernels that die, with a supervisor that can trace them and with one that cannot."""

import subprocess
import sys
import unittest
from unittest import mock

from cellar_guest import imaging
from cellar_guest.supervisor.tracer import Tracer
from rig import RigTest
from test_images import TICKER


class Either:
    def started(self, code):
        kernel = self.new_kernel()
        self.run_ok(kernel, code)
        return kernel

    def test_a_semaphore_that_the_dead_kernel_held_is_free(self):
        kernel = self.started("import multiprocessing\nlock = multiprocessing.RLock()")
        self.assertEqual(self.crash(kernel, "lock.acquire()"), [])
        self.check(kernel, "lock.acquire(False)", True)

    def test_a_file_for_reading_and_writing_goes_on_at_its_end(self):
        kernel = self.started("log = open('log', 'w+')\nlog.write('head;'); log.flush(); log.write('held;')")
        self.assertIn("later writes", str(self.crash(kernel, "log.write('a long row;'); log.flush()")))
        self.check(kernel, "log.write('x'), log.seek(0), log.read()", (1, 0, "head;held;a long row;x"))

    def test_a_file_that_was_being_read_stays_where_it_was(self):
        kernel = self.started("log = open('log', 'wb+')\nlog.write(b'abcd'); log.seek(0); log.read(1)")
        self.crash(kernel, "log.seek(0, 2); log.write(b'ef'); log.flush()")
        self.check(kernel, "log.read()", b"bcdef")

    def test_a_fork_server_starts_again(self):
        work = "with multiprocessing.get_context('forkserver').Pool(1) as pool: print(pool.map(abs, [-1]))"
        kernel = self.started(f"import multiprocessing\n{work}\ndel pool")
        self.crash(kernel)
        self.assertEqual(self.run_ok(kernel, work), "[1]")

    def test_a_timer_goes_on_or_is_named(self):
        kernel = self.started("import signal, time\nsignal.alarm(500)")
        self.assertEqual(self.crash(kernel), [])
        self.check(kernel, "400 < signal.getitimer(0)[0] < 500", True)
        kernel = self.started("import signal, time\nsignal.setitimer(0, 2)")
        self.assertEqual(self.crash(kernel, "time.sleep(9)"), ["the timer for SIGALRM, which has run out"])

    def test_pools_of_processes_fail_quietly(self):
        kernel = self.started("""
import concurrent.futures, multiprocessing, time, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
executor = concurrent.futures.ProcessPoolExecutor(1); future = executor.submit(time.sleep, 600)
pool = multiprocessing.Pool(1); job = pool.apply_async(time.sleep, [600])
""")
        self.assertIn("a ProcessPoolExecutor", self.crash(kernel))
        self.run_ok(kernel, "time.sleep(0.2)")
        for code in ("future.result()", "job.get()"):
            self.fails(kernel, code, "RuntimeError")
        self.fails(kernel, "executor.submit(int)", "BrokenProcessPool")


class UntracedTest(Either, RigTest):
    def setUp(self):
        super().setUp()
        patch = mock.patch.object(Tracer, "_obstacle", "it is turned off")
        patch.start()
        self.addCleanup(patch.stop)

    def test_threads_are_named(self):
        self.assertRegex(str(self.crash(self.started(TICKER))), "the thread Thread-")


class TracedTest(Either, RigTest):
    def test_threads_go_on_from_where_they_were(self):
        kernel = self.started(
            TICKER
            + """
import multiprocessing.pool, queue
pool = multiprocessing.pool.ThreadPool(1)
asked, answered = queue.Queue(), queue.Queue()
def total():
    so_far = 0
    while True:
        so_far += asked.get(timeout=600)
        answered.put(so_far)
threading.Thread(target=total, daemon=True).start()
def spin():
    while True: sorted(range(99))
threading.Thread(target=spin, daemon=True).start()
"""
        )
        for turn in range(1, 4):
            self.check(kernel, "asked.put(1), answered.get(), ticks_on(), pool.map(abs, [-1])", (None, turn, True, [1]))
            self.assertEqual(self.crash(kernel, "asked.put(100); answered.get()"), [])

    def test_an_event_loop_in_a_thread_goes_on(self):
        kernel = self.started("""
import asyncio, threading
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
def ask(): return asyncio.run_coroutine_threadsafe(asyncio.sleep(0.001, "slept"), loop).result()
ask();
""")
        self.assertEqual(self.crash(kernel), [])
        self.check(kernel, "ask()", "slept")
        self.check(self.restore(self.save(kernel)), "ask()", "slept")

    def test_a_thread_that_keeps_killing_the_kernel_is_ended(self):
        kernel = self.started("""
import os, threading, time
def kill():
    while not os.path.exists("now"): time.sleep(0.05)
    os._exit(1)
threading.Thread(target=kill, name="killer").start()
""")
        open(f"{self.work}/now", "w").close()
        self.until(lambda: "the thread killer" in str(kernel._news))
        result = self.execute(kernel, "time.sleep(0.2)\nprint(threading.active_count())")
        self.assertEqual((result["state"], result["stdout"]), ("restored", "1\n"))

    def test_a_lock_is_taken_again_unless_the_file_has_moved_on(self):
        kernel = self.started("import fcntl\nlocked = open('data', 'w')\nfcntl.flock(locked, fcntl.LOCK_EX)")
        self.assertEqual(self.crash(kernel), [])
        self.fails(kernel, "fcntl.flock(open('data'), fcntl.LOCK_EX | fcntl.LOCK_NB)", "BlockingIOError")
        self.assertIn("the lock and the open file", str(self.crash(kernel, "print(file=locked, flush=True)")))
        self.fails(kernel, "print(file=locked, flush=True)", "OSError")


KEYED = """
import ctypes, errno, os, subprocess, sys
from cellar_guest.imaging import key
if sys.argv[1] == "locked":
    key.lock()
attempt = "import ctypes; libc = ctypes.CDLL(None, use_errno=True); libc.ptrace(7, 0, 0, 0); print(ctypes.get_errno())"
print(key.works(), flush=True)
subprocess.run([sys.executable, "-c", attempt])
secret = [ctypes.c_uint32.from_address(key._page + half) for half in (key._LOW, key._HIGH)]
if os.fork() == 0:
    exec(attempt)
    print(any(half.value for half in secret), flush=True)
    os._exit(0)
os.wait()
print(all(half.value for half in secret))
"""


@unittest.skipIf(imaging.obstacle(), imaging.obstacle())
class KeyTest(unittest.TestCase):
    def test_only_the_process_that_locked_ptrace_can_call_it(self):
        # The errors are EPERM from the filter, and ESRCH from ptrace itself.
        for how, want in (("locked", "True 1 1 False True"), ("open", "True 3 3 False False")):
            output = subprocess.check_output([sys.executable, "-B", "-c", KEYED, how], text=True)
            self.assertEqual(" ".join(output.split()), want)
