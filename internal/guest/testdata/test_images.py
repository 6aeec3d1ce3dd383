"""Saving a real kernel, and restoring it as another."""

import copy
import ctypes
import os
import random
import shutil
import struct
import time
from unittest import mock

from cellar_guest.imaging import Unable, base, guard, key, loading
from rig import RigTest

TICKER = """
import threading, time
ticks = [0]
def tick():
    while True:
        ticks[0] += 1
        time.sleep(0.005)
def ticks_on():
    start = ticks[0]
    while ticks[0] < start + 2:
        time.sleep(0.005)
    return True
ticker = threading.Thread(target=tick, daemon=True)
ticker.start()
"""
ALLOW_ALL = struct.pack("HBBI", key.VERDICT, 0, 0, key.ALLOW)


class ImageTest(RigTest):
    def saved(self, code):
        self.source = self.new_kernel()
        self.run_ok(self.source, code)
        return self.save(self.source)

    def test_a_process_comes_back_whole_whether_parts_are_mapped_or_read(self):
        image = self.saved(
            TICKER
            + """
import concurrent.futures, os, resource, signal, sqlite3
squares = (n * n for n in range(9)); next(squares)
db = sqlite3.connect(":memory:"); db.execute("create table t as select 7")
pool = concurrent.futures.ThreadPoolExecutor(1); worker = pool.submit(threading.current_thread).result()
os.mkdir("inner"); os.chdir("inner"); os.umask(0o027)
resource.setrlimit(resource.RLIMIT_NOFILE, (700, 800))
caught = []
signal.signal(signal.SIGUSR1, lambda *_: caught.append("signal"))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); signal.raise_signal(signal.SIGUSR1)
signal.alarm(500)
"""
        )
        self.check(self.source, "next(squares), ticks_on()", (1, True))
        for self.store.mappable in (True, False):
            kernel = self.restore(image)
            self.check(kernel, "next(squares), ticks_on(), db.execute('select * from t').fetchone()", (1, True, (7,)))
            self.check(kernel, "pool.submit(threading.get_native_id).result() == worker.native_id", True)
            self.check(kernel, "signal.pthread_kill(ticker.ident, 0), 400 < signal.alarm(0) <= 500", (None, True))
            self.check(kernel, "os.getcwd(), os.umask(0)", (f"{self.work}/inner", 0o027))
            self.check(kernel, "resource.getrlimit(resource.RLIMIT_NOFILE)", (700, 800))
            self.run_ok(kernel, "signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])\nwhile not caught: pass")
            self.run_ok(kernel, "import decimal, subprocess\nsubprocess.run(['true'], check=True)")
            self.check(kernel, "len([bytes(999) for _ in range(99_999)])", 99_999)
            self.assertEqual(self.crash(kernel, "next(squares)"), [])
            self.check(kernel, "next(squares), ticks_on()", (4, True))

    def test_descriptors_come_back(self):
        image = self.saved("""
import fcntl, mmap, os, select, tempfile
with open("digits", "w") as file: file.write("0123456789")
first, other = os.open("digits", os.O_RDONLY), os.open("digits", os.O_RDONLY)
twin = os.dup(first)
os.read(first, 2), os.read(other, 2)
scratch = tempfile.TemporaryFile(buffering=0); scratch.write(b"kept")
view, shared = mmap.mmap(scratch.fileno(), 4), mmap.mmap(-1, 8192)
shared[5000] = 9
reader, writer = os.pipe(); os.write(writer, b"in the pipe")
event = os.eventfd(3); poller = select.epoll(); poller.register(event, select.EPOLLIN)
locked = open("lock", "w"); fcntl.flock(locked, fcntl.LOCK_EX)
""")
        pid = self.source._pid
        self.source.close()
        self.until(lambda: not os.path.exists(f"/proc/{pid}"))
        kernel = self.restore(image)
        self.check(kernel, "os.read(first, 2), os.read(twin, 2), os.read(other, 2)", (b"23", b"45", b"23"))
        self.check(kernel, "os.pwrite(scratch.fileno(), b'K', 0), view[:], scratch.tell()", (1, b"Kept", 4))
        self.check(kernel, "shared[5000], os.read(reader, 99)", (9, b"in the pipe"))
        self.check(kernel, "poller.poll(0) == [(event, select.EPOLLIN)], os.eventfd_read(event)", (True, 3))
        self.fails(kernel, "fcntl.flock(open('lock'), fcntl.LOCK_EX | fcntl.LOCK_NB)", "BlockingIOError")

    def test_what_cannot_come_back_is_named_and_fails(self):
        image = self.saved("""
import os, socket, subprocess, threading
near, far = socket.socketpair()
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
codes = []; waiter = threading.Thread(target=lambda: codes.append(child.wait())); waiter.start()
os.posix_spawnp("sleep", ["sleep", "600"], os.environ)
gone = open("gone", "w")
""")
        os.remove(f"{self.work}/gone")
        kernel = self.restore(image, missing=None)
        for name in ("socket", "pipe", "cat", "sleep 600"):
            self.assertIn(name, str(self.named_at_save))
            self.assertIn(name, str(self.missing))
        self.assertIn("gone, which has been removed", str(self.missing))
        for code in ("near.send(b'x')", "os.write(child.stdin.fileno(), b'x')", "os.write(gone.fileno(), b'x')"):
            self.fails(kernel, code, "OSError")
        self.check(kernel, "waiter.join(), codes", (None, [-9]))
        self.check(self.source, "child.poll(), near.send(b'x')", (None, 1))

    def test_tasks_go_on_and_those_on_a_lost_socket_fail(self):
        image = self.saved("""
import asyncio, socket
near, far = socket.socketpair(); near.setblocking(False)
go = asyncio.Event()
async def later(): await go.wait(); return await asyncio.to_thread(str, 5)
task = asyncio.ensure_future(later())
listening = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(near, 1))
await asyncio.sleep(0)
""")
        kernel = self.restore(image, missing=None)
        self.assertEqual(self.run_ok(kernel, "go.set()\nprint(await task)"), "5")
        self.fails(kernel, "await listening", "OSError")

    def test_later_images_write_only_what_has_changed(self):
        first = self.saved("import os\ndata = bytearray(os.urandom(1 << 20) * 40)\ndata[:] = data\nmarks = []")
        image = first
        for turn, mappable in enumerate((None, False, True, True)):
            kernel = self.source
            if mappable is not None:
                self.store.mappable = mappable
                kernel = self.restore(image)
            self.run_ok(kernel, f"data[{turn} << 22] = 200 + {turn}\nmarks.append({turn})")
            self.store.written = 0
            image = self.save(kernel)
            self.assertLess(self.store.written, 16 << 20, turn)
        self.check(self.restore(image), "marks, list(data[: 4 << 22 : 1 << 22])", ([0, 1, 2, 3], [200, 201, 202, 203]))
        self.check(self.restore(first), "marks, data[: 1 << 20] == data[39 << 20 :]", ([], True))

    def test_an_outdated_part_is_let_go(self):
        image = self.saved(
            "import mmap\ndata = mmap.mmap(-1, 99 << 20, mmap.MAP_PRIVATE)\ndata.write(b'd' * len(data))"
        )
        kernel = self.restore(image)
        self.run_ok(kernel, "del data")
        self.save(kernel)
        self.assertLess(sum(self.save(kernel)["sizes"]), sum(image["sizes"]) - (40 << 20))

    def test_pages_of_the_template_are_stored_once(self):
        ballast = os.urandom(24 << 20)  # this process stands for the template
        self.context.base = ctypes.CDLL(None).memfd_create(b"base", 3)
        self.addCleanup(os.close, self.context.base)
        if (pid := os.fork()) == 0:
            base.write(self.context.base, *(os.open(f"/proc/self/{name}", os.O_RDONLY) for name in ("mem", "pagemap")))
            os._exit(0)
        os.waitpid(pid, 0)
        first, second = self.saved("own = 1"), self.saved("own = 2")
        own = [size for name, size in zip(second["parts"], second["sizes"], strict=True) if name not in first["parts"]]
        self.assertLess(sum(own), 12 << 20)
        for self.store.mappable in (True, False):
            inherited = f"__import__('ctypes').cast({id(ballast)}, __import__('ctypes').py_object).value"
            self.check(self.restore(second), f"own, hash({inherited}[1:])", (2, hash(ballast[1:])))

    def test_a_mapped_part_is_never_taken_for_plain_memory(self):
        image = self.saved("""
import mmap
def outcome(change):
    block = blocks.pop()
    try:
        return "right" if change(block) else "wrong"
    except OSError:
        return "refused"
def clear(block): block.madvise(mmap.MADV_DONTNEED); return block[:4] == bytes(4)
def grow(block): block.resize(2 << 20); return block[1 << 20 : (1 << 20) + 4096] == bytes(4096)
blocks = [mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE) for _ in range(3)]
for block in blocks: block[:] = b"b" * (1 << 20)
growing = bytearray(b"g") * (40 << 20)
""")
        kernel = self.restore(image)
        self.check(kernel, "outcome(clear), outcome(grow)", ("refused", "refused"))
        self.check(kernel, "growing.extend(bytes(40 << 20)), growing.count(b'g') >> 20", (None, 40))
        with mock.patch.object(guard, "compile_filter", return_value=ALLOW_ALL):
            self.check(self.restore(image), "outcome(clear)", "wrong")
        self.store.mappable = False
        self.check(self.restore(image), "outcome(clear), outcome(grow)", ("right", "right"))

    def test_copies_get_their_own_random_numbers_unless_seeded(self):
        draw = "print(random.random(), next(tempfile._get_candidate_names()), ssl.RAND_bytes(8).hex(), own.random())"
        borrow = "state = random.getstate(); random.seed(1); random.setstate(state)"
        image = self.saved(f"import random, ssl, tempfile\nown = random.Random(3)\n{borrow}\n{draw}")
        first, second = (self.run_ok(self.restore(image), draw).split() for _ in range(2))
        self.assertEqual([a == b for a, b in zip(first, second, strict=True)], [False, False, False, True])
        self.run_ok(self.source, "random.seed(11)")
        self.check(self.restore(self.save(self.source)), "random.random()", random.Random(11).random())

    def test_a_system_library_may_be_replaced(self):
        with open("/proc/self/maps") as maps:
            original = next(line.split()[-1] for line in maps if "/libm.so" in line or "/libm-" in line)
        library = shutil.copy(original, f"{self.folder}/system/libold.so")
        image = self.saved(f"import ctypes\nold = ctypes.CDLL({library!r})\nfinite = old.finite")
        os.remove(library)
        with open(library, "wb") as file:
            file.write(b"another version")
        kernel = self.restore(image)
        self.check(kernel, "finite(ctypes.c_double(1))", 1)
        # This kernel's was replaced while it ran.
        for each in (kernel, self.source):
            self.check(self.restore(self.save(each)), "finite(ctypes.c_double(1))", 1)

    def test_linux_may_have_another_vdso(self):
        image = self.saved(TICKER.replace("0.005)\ndef", "0.2)\ndef"))
        for _ in range(2):  # the second jumps through the first
            image["vdso"]["code"] = image["vdso"]["code"][:-2] + "ff"
            kernel = self.restore(image)
            self.assertAlmostEqual(float(self.run_ok(kernel, "print(time.time())")), time.time(), delta=60)
            old, image = image["vdso"]["pieces"], self.save(kernel)
            self.assertNotEqual(image["vdso"]["pieces"], old)
        self.check(self.restore(image), "ticks_on()", True)

    def test_the_monotonic_clock_may_have_started_again(self):
        image = self.saved("""
import sysconfig, threading, time
from time import monotonic
sleepers = [threading.Thread(target=wait, args=[9000]) for wait in (time.sleep, threading.Event().wait)]
if __import__("sys").version_info < (3, 11): del sleepers[:]  # whose waits do not go by that clock
if not sysconfig.get_config_var("HAVE_SEM_CLOCKWAIT"): del sleepers[1:]
for sleeper in sleepers: sleeper.start()
time.sleep(0.1)
started = monotonic()
""")
        # As if it had been saved that much later, just before a restart.
        image["facts"]["clock"] += 9000 * 10**9
        kernel = self.restore(image)
        self.check(kernel, "9000 < monotonic() - started < 9100, [each.join() for each in sleepers][2:]", (True, []))

    def test_another_environment_is_refused_and_the_kernel_kept(self):
        image = self.saved("kept = 1")
        executable = next(file for file in image["files"] if file.get("path") == os.readlink("/proc/self/exe"))
        for change, reason in (
            ({"python": "3.9.0 (older)"}, "Python 3.9.0"),
            ({"processor": "sse"}, "processor"),
            ({"packages": ["pandas-0.1"]}, "pandas-0.1"),
            ({"format": 0}, "format 0"),
        ):
            with self.assertRaisesRegex(Unable, reason):
                self.source.load_image(image | change, self.store)
        self.check(self.source, "kept", 1)
        executable["time"] += 1  # installed again
        self.check(self.restore(image), "kept", 1)
        executable["sample"] += 1
        with self.assertRaisesRegex(Unable, "has changed"):
            self.restore(image)

    def test_memory_can_be_read_without_restoring_it(self):
        image = self.saved("import ctypes\ndata = ctypes.create_string_buffer(b'x' * 9000 + bytes(99_000) + b'y')")
        address = int(self.run_ok(self.source, "print(ctypes.addressof(data))"))
        self.assertEqual(loading.read(image, self.store, address, 108_001), b"x" * 9000 + bytes(99_000) + b"y")

    def test_an_image_cannot_reach_the_loop_that_loads_it(self):
        image = self.saved("pass")
        image["runs"].append([loading.AREA + 4096, 4096, 0, 0, 0])
        with self.assertRaisesRegex(Unable, "out of range"):
            self.restore(image)

    def test_a_malformed_image_is_refused_and_leaves_nothing(self):
        image, chance = self.saved("pass"), random.Random(15)
        self.source.close()
        self.until(lambda: len(self.context.loop._readers) == 0)
        before = os.listdir("/proc/self/fd")
        for field in sorted(image):
            broken = holder = copy.deepcopy(image)
            place = field
            while holder[place] and isinstance(holder[place], (list, dict)) and chance.random() < 0.7:
                holder = holder[place]
                place = chance.choice(sorted(holder) if isinstance(holder, dict) else range(len(holder)))
            holder[place] = chance.choice([None, -1, 1 << 70, "x", [], {}, [[]]])
            kernel = self.new_kernel()
            try:
                kernel.load_image(broken, self.store)
            except (Unable, FileNotFoundError):  # the second is the store's
                pass
            kernel.close()
        self.until(lambda: len(self.context.loop._readers) == 0 and not self.has_children())
        self.assertEqual(os.listdir("/proc/self/fd"), before)

    def has_children(self):
        with open(f"/proc/self/task/{os.getpid()}/children") as file:
            return bool(file.read())
