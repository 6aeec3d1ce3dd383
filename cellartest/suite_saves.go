package cellartest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/cellar/cellar"
)

// savedFiles makes files of every kind, and defines listing(), which describes them all.
const savedFiles = `
import hashlib, os, site, stat, sys, tempfile
def roots():
    return [".", tempfile.gettempdir(), os.path.expanduser("~"), site.getsitepackages()[0]]
def listing():
    found = []
    for number, root in enumerate(roots()):
        for folder, folders, files in os.walk(root + "/kept"):
            for path in [f"{folder}/{name}" for name in sorted(folders + files)]:
                info = os.lstat(path)
                content = os.readlink(path) if os.path.islink(path) else None
                if stat.S_ISREG(info.st_mode) and info.st_mode & 0o400:
                    content = hashlib.sha256(open(path, "rb").read()).hexdigest()[:8], info.st_nlink
                found.append((number, ascii(path[len(root):]), oct(info.st_mode), info.st_mtime_ns, content))
    return sorted(found)
for root in roots():
    os.makedirs(root + "/kept/empty")
    with open(root + "/kept/script", "w") as file:
        file.write(root[:1])
    os.chmod(root + "/kept/script", 0o751)
    os.utime(root + "/kept/script", ns=(1, 1_234_567_890_123_456_000))
os.link("kept/script", "kept/empty/../hard")
os.symlink("/no/where", "kept/dangling")
os.symlink("..", "kept/up")
os.mkfifo("kept/pipe")
open("kept/new\nline é", "w").close()
with open("kept/large", "wb") as file:
    file.write(os.urandom(20 << 20))
with open("kept/sparse", "wb") as file:
    file.seek(30 << 20); file.write(b"middle"); file.truncate(60 << 20)
os.mkdir("kept/shut")
with open("kept/shut/secret", "w") as file:
    file.write("inside")
os.chmod("kept/shut/secret", 0); os.chmod("kept/shut", 0)
del file
`

// savedVariables is what every form of a save brings back, and savedChecks shows that it has.
const savedVariables = `
import collections, dataclasses, enum, functools, os, random, typing, xml.dom.minidom
from math import sqrt
shared = [1]; alias = shared; holder = {"list": shared}; shared.append(holder)
square, cube = lambda n: n * n, lambda n: n ** 3
def counter():
    count = 0
    def up(step=1):
        nonlocal count
        count += step
    def read():
        return count
    return up, read
up, read = counter(); up(5)
@functools.lru_cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
class Base:
    kinds = []
    def __init_subclass__(cls):
        Base.kinds.append(cls.__name__)
    def greet(self):
        return "base"
class Child(Base):
    __slots__ = ("name",)
    def greet(self):
        return super().greet() + self.name
    @property
    def size(self):
        return scale * len(self.name)
child = Child(); child.name = "ab"; scale = 2
@dataclasses.dataclass(frozen=True, order=True)
class Point:
    x: int
    tags: tuple = dataclasses.field(default_factory=tuple)
class Colour(enum.Enum):
    RED = 1
    def shout(self):
        return self.name + "!"
class Row(typing.NamedTuple):
    a: int
    b: int = 2
mixed = {Point(1): Colour.RED, "row": Row(1), "groups": collections.defaultdict(lambda: "none")}
os.mkdir("inner"); os.chdir("inner"); os.environ["SET_IN_CELL"] = "yes"
random.seed(7); expected = random.Random(7).random()
`

var savedChecks = [][2]string{
	{"alias is shared, holder['list'] is shared, shared[1] is holder", "True True True"},
	{"square(3), cube(3), sqrt(4), xml.dom.minidom.parseString('<a/>').firstChild.tagName", "9 27 2.0 a"},
	{"up(), read(), fibonacci(30)", "None 6 832040"},
	{"child.greet(), isinstance(child, Child), Base.kinds, (scale := 10) and child.size", "baseab True ['Child'] 20"},
	{"mixed[Point(1)] is Colour.RED, Colour(1).shout(), Point(1) < Point(2), Point(3)", "True RED! True Point(x=3, tags=())"},
	{"mixed['row'], type(mixed['row']) is Row, mixed['groups'][0]", "Row(a=1, b=2) True none"},
	{"os.path.basename(os.getcwd()), os.environ['SET_IN_CELL'], random.random() == expected", "inner yes True"},
}

func (s *suite) testSaves(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"files come back as they were":                 s.saveFiles,
		"a file may have names in two places":          s.saveLinksAcross,
		"only changed files are sent again":            s.saveChanges,
		"variables come back in every kernel":          s.saveVariables,
		"what does not pickle comes back, or is named": s.saveUnpicklable,
		"copies draw their own random numbers":         s.saveRandomness,
		"a cell that runs meanwhile is left out":       s.saveOneMoment,
		"a thread's files match its memory":            s.saveBusyThread,
		"a half-read folder is right, or fails":        s.saveListing,
		"a save that fails harms nothing":              s.saveFailing,
		"frozen commands go on at the thaw":            s.saveAndFreeze,
	} {
		s.test(t, "saves/"+name, features{cellar.FeatureSnapshots}, test)
	}
}

func (s *suite) saveFiles(t *testing.T) {
	source := s.create(t)
	before := source.run(savedFiles + "print(listing())")
	hasSharedMemory := s.has(cellar.FeatureIsolation)
	if hasSharedMemory {
		source.run("open('/dev/shm/kept', 'w').write('shared')")
	}
	saved := source.save()
	source.want("listing()", before)
	copied, _ := s.restore(t, saved)
	if result := copied.execute(cellar.Execution{Kernel: "default", Code: "pass"}); len(result.Files) > 0 {
		t.Errorf("the restored files count as the first cell's: %v", result.Files)
	}
	copied.want("listing()", before)
	const isSparse = "os.stat('kept/sparse').st_blocks * 512 < 5 << 20" // not every file system tells
	copied.want(isSparse, source.run("print("+isSparse+")"))
	copied.run("os.chmod('kept/shut', 0o700); os.chmod('kept/shut/secret', 0o600)")
	source.run("os.chmod('kept/shut', 0o700)")
	copied.want("open('kept/shut/secret').read()", "inside")
	if hasSharedMemory {
		copied.want("open('/dev/shm/kept').read()", "shared")
	}
}

func (s *suite) saveLinksAcross(t *testing.T) {
	const twin = "tempfile.gettempdir() + '/twin'"
	source := s.create(t)
	source.run("import os, shutil, tempfile\nopen('one', 'w').write('same')\n" +
		"try: os.link('one', " + twin + ")\nexcept OSError: shutil.copy('one', " + twin + ")") // where the places are mounts
	copied, _ := s.restore(t, source.save())
	copied.want("open('one').read(), open("+twin+").read()", "same same")
}

func (s *suite) saveChanges(t *testing.T) {
	const large = 8 << 20
	shell := func(b *bare, line string) string {
		result := b.execute(cellar.Execution{Shell: true, Code: line})
		wantStatus(t, result, cellar.StatusOK)
		return result.Stdout
	}
	wantSmall := func(saved *save) *save {
		if saved.added > large/8 {
			t.Errorf("a save sent %d bytes, though the large file is as it was", saved.added)
		}
		return saved
	}
	source := s.create(t)
	shell(source, "head -c 8388608 /dev/urandom > large; printf one > a; printf one > b; printf one > mapped; printf one > gone")
	source.save()
	shell(source, "cksum large; printf two > a; rm gone")
	copied, _ := s.restore(t, wantSmall(source.save()))
	wantSmall(copied.save())
	// On tmpfs this changes none of the file's times.
	shell(copied, `python -c 'import mmap; f = open("mapped", "r+b"); m = mmap.mmap(f.fileno(), 0); m[:] = m[:].upper()'`)
	last, _ := s.restore(t, wantSmall(copied.save()))
	if got, want := shell(last, "ls; cat a b mapped; cksum large"), "a\nb\nlarge\nmapped\ntwooneONE"+shell(source, "cksum large"); got != want {
		t.Errorf("the files are %q, want %q", got, want)
	}
}

func (s *suite) saveVariables(t *testing.T) {
	source := s.create(t)
	source.run(savedVariables)
	source.printed("second", "only_here = 2")
	saved := source.save()
	if len(saved.Missing)+len(saved.Commands) > 0 {
		t.Errorf("the save lacks %q and has the commands %q", saved.Missing, saved.Commands)
	}
	source.run("up(100)")
	first, _ := s.restore(t, saved)
	second, missing := s.restore(t, first.save())
	if strings.Contains(missing, "the variable") {
		t.Errorf("the restore lacks %s", missing)
	}
	if result := second.execute(cellar.Execution{Kernel: "default", Code: "pass"}); result.Cell != 2 {
		t.Errorf("the cell after the first has the number %d", result.Cell)
	}
	for _, check := range savedChecks {
		second.want(check[0], check[1])
	}
	if got := second.printed("second", "print(only_here, 'shared' in globals())"); got != "2 False" {
		t.Errorf("the second kernel printed %q", got)
	}
}

func (s *suite) saveUnpicklable(t *testing.T) {
	source := s.create(t)
	source.run(`
import sqlite3, threading
before = 1
numbers = (n for n in range(9)); next(numbers)
db = sqlite3.connect(":memory:"); db.execute("create table t as select 7")
go = threading.Event(); waiter = threading.Thread(target=go.wait, name="waiter", daemon=True); waiter.start()
after = 2`)
	copied, missing := s.restore(t, source.save())
	copied.want("before, after", "1 2")
	if !s.picklesOnly() {
		copied.want("next(numbers), db.execute('select * from t').fetchone(), waiter.is_alive(), go.set(), waiter.join()", "1 (7,) True None None")
		if missing != "" {
			t.Errorf("the restore lacks %s", missing)
		}
		return
	}
	for _, name := range []string{"the variable numbers", "the variable db", "the thread waiter"} {
		if !strings.Contains(missing, name) {
			t.Errorf("%s is not named in %q", name, missing)
		}
	}
	result := copied.execute(cellar.Execution{Kernel: "default", Code: "next(numbers)"})
	if wantException(t, result, "NameError", "numbers"); !strings.Contains(result.Hint, "restored") {
		t.Errorf("the hint is %q", result.Hint)
	}
}

func (s *suite) saveRandomness(t *testing.T) {
	source := s.create(t)
	source.run("import random, uuid\nfrom random import random as draw\nrandom.random(), uuid.uuid4()")
	saved := source.save()
	first, _ := s.restore(t, saved)
	second, _ := s.restore(t, saved)
	seen := map[string]bool{}
	for _, b := range []*bare{source, first, second} {
		for _, drawn := range strings.Fields(b.run("print(random.random(), draw(), uuid.uuid4())")) {
			seen[drawn] = true
		}
	}
	if len(seen) != 9 {
		t.Errorf("three sandboxes drew only %v", seen)
	}
}

func (s *suite) saveOneMoment(t *testing.T) {
	source := s.create(t)
	source.run("import os\nn = 1\nfor name in 'ab':\n    open(name, 'wb').write(b'1' + os.urandom(20 << 20))")
	var later sync.WaitGroup
	var laterErr error
	saved, err := source.trySave(t.Context(), sync.OnceValue(func() error {
		later.Go(func() {
			code := "n = 2\nfor name in 'ab':\n    open(name, 'w').write('2')"
			_, laterErr = source.Execute(t.Context(), cellar.Execution{Kernel: "default", Code: code, Output: func(cellar.Output) {}})
		})
		return nil
	}))
	later.Wait()
	must(t, errors.Join(err, laterErr))
	const state = "n, open('a', 'rb').read(1), open('b', 'rb').read(1)"
	source.want(state, "2 b'2' b'2'")
	copied, _ := s.restore(t, saved)
	copied.want(state, "1 b'1' b'1'")
}

func (s *suite) saveBusyThread(t *testing.T) {
	if s.picklesOnly() {
		t.Skip("no thread comes back here")
	}
	source := s.create(t)
	source.run(`
import threading
count, going = 0, True
def work():
    global count
    while going:
        with open("rows", "a") as file:
            file.write("x")
        count += 1
thread = threading.Thread(target=work); thread.start()`)
	saved := source.save()
	copied, _ := s.restore(t, saved)
	copied.run("going = False; thread.join()")
	if !saved.Busy || copied.save().Busy {
		t.Error("a save should be busy with the thread, and not without it")
	}
	copied.want("len(open('rows').read()) - count", "0")
	if copied.run("import asyncio; task = asyncio.create_task(asyncio.sleep(600))"); !copied.save().Busy {
		t.Error("a save should be busy with the task")
	}
	// This thread is always asking for the interpreter's lock when a save forks.
	source.run("import sys; sys.setswitchinterval(5e-4); slow_to_fork = [bytes(400) for _ in range(100_000)]\ndef spin():\n    while going: pass\nthreading.Thread(target=spin).start()")
	for range 4 {
		if !source.save().Busy {
			t.Error("a save beside a spinning thread did not reach the kernel")
		}
	}
}

func (s *suite) saveListing(t *testing.T) {
	source := s.create(t)
	source.run(`
import os
os.mkdir("many")
for number in range(1500): open(f"many/a-file-of-many-{number}", "w").close()
entries = os.scandir("many"); seen = [next(entries).name]`)
	copied, missing := s.restore(t, source.save())
	result := copied.execute(cellar.Execution{Kernel: "default", Code: "sorted(seen + [each.name for each in entries]) == sorted(os.listdir('many'))"})
	if result.Text != "True" && (result.Error == nil || missing == "") {
		t.Errorf("the rest of the listing gave %s, and the restore lacks %q", summarize(result), missing)
	}
}

func (s *suite) saveFailing(t *testing.T) {
	source := s.create(t)
	full := errors.New("the disk is full")
	for _, size := range []string{"1", "40 << 20"} {
		source.run("import os\nn = open('file', 'wb').write(os.urandom(" + size + "))")
		_, err := source.trySave(t.Context(), func() error { return full })
		wantError(t, "a save to a full store", err, full)
		ctx, cancel := context.WithCancel(t.Context())
		_, err = source.trySave(ctx, func() error { cancel(); return nil })
		wantError(t, "a cancelled save", err, context.Canceled)
	}
	saved := source.save()
	copied, _ := s.restore(t, saved)
	copied.want("n == os.path.getsize('file') == 40 << 20", "True")

	for _, manifest := range []string{"[]", "{", string(saved.Manifest[:len(saved.Manifest)/2])} {
		if _, err := s.create(t).Restore(t.Context(), cellar.Saved{Manifest: []byte(manifest)}, saved); err == nil {
			t.Errorf("the manifest %.20q was restored", manifest)
		}
	}
	if _, err := s.create(t).Restore(t.Context(), saved.Saved, &save{folder: t.TempDir()}); err == nil {
		t.Error("a save was restored without its parts")
	}
}

func (s *suite) saveAndFreeze(t *testing.T) {
	b := s.create(t)
	b.run("import os, time\nkept = 1")
	const ticker = "while :; do echo >> ticks; sleep 0.01; done"
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		_, _ = b.Execute(ctx, cellar.Execution{Shell: true, Code: ticker, Started: func(int) {}, Output: func(cellar.Output) {}})
	})
	ticks := func() int64 {
		info, _ := b.StatFile(t.Context(), "ticks")
		return info.Size
	}
	eventually(t, "the command to start", func() bool { return ticks() > 0 })
	saved := b.save()
	if len(saved.Commands) != 1 || len(saved.Missing) > 0 {
		t.Errorf("the save has the commands %q, and lacks %q", saved.Commands, saved.Missing)
	}
	must(t, b.Freeze(t.Context()))
	frozen := ticks()
	wantStatus(t, b.execute(cellar.Execution{Shell: true, Code: "sleep 0.2"}), cellar.StatusOK)
	if now := ticks(); now != frozen {
		t.Errorf("a frozen command went from %d ticks to %d", frozen, now)
	}
	if runtime, err := b.Inspect(t.Context()); err != nil || len(runtime.Kernels) > 0 {
		t.Errorf("a frozen sandbox has the kernels %q (error: %v)", runtime.Kernels, err)
	}
	_, err := b.Thaw(t.Context(), saved.Saved, saved)
	must(t, err)
	b.want("kept", "1")
	eventually(t, "the command to go on", func() bool { return ticks() > frozen })
	b.save()
}

func (s *suite) saveFrames(t *testing.T) {
	source := s.create(t)
	source.run(`
import pandas, polars
table = pandas.DataFrame({"n": range(100_000), "text": "a"})
grouped = polars.DataFrame({"n": range(100_000)}).group_by(polars.col("n") % 1000).agg(total=polars.col("n").sum())
uneven = polars.concat([grouped, grouped], rechunk=False).with_columns(z=polars.Series(range(2000)))`)
	copied, missing := s.restore(t, source.save())
	if strings.Contains(missing, "variable") {
		t.Errorf("the restore lacks %s", missing)
	}
	copied.want("table.n.sum(), grouped.sort('n')['total'].sum(), uneven.shape", "4999950000 4999950000 (2000, 3)")
}
