package cellartest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

func (s *suite) judge(t *testing.T, submission cellar.Submission) *cellar.Judgement {
	t.Helper()
	judgement, err := s.manager.Judge(t.Context(), submission)
	must(t, err)
	return judgement
}

// gradedProgram does what each case's input says.
const gradedProgram = `
import atexit, os, subprocess, sys, threading, time
what = sys.stdin.readline().strip()
if what == "sum": print(sum(map(int, sys.stdin)), " ")
if what == "raise": 1 / 0
if what == "exit": sys.exit(3)
if what == "crash": os.kill(os.getpid(), 11)
if what == "spin":
    while True: pass
if what == "child spins": subprocess.run([sys.executable, "-c", "while True: pass"], start_new_session=True)
if what == "sleep": time.sleep(600)
if what == "hog": kept = [bytearray(1 << 20) for _ in range(200)]
if what == "refused": bytearray(1 << 50)
if what == "flood":
    while True: print("x" * 10000)
if what == "late":
    atexit.register(print, "exit")
    threading.Timer(0.01, print, ["thread", __name__]).start()
if what == "unclosed":
    out = open(1, "w", closefd=False); out.write("kept")
`

func (s *suite) testGrading(t *testing.T) {
	needs := features{cellar.FeatureTrials, cellar.FeatureIsolation}
	s.test(t, "grading/each outcome has its verdict", needs, func(t *testing.T) {
		for limit, cases := range map[time.Duration][][3]string{
			time.Minute: {
				{"sum\n" + strings.Repeat("1\n", 200_000), "200000\r\n\n", "accepted"}, {"sum\n1", "2", "wrong_answer"},
				{"raise", "", "runtime_error"}, {"exit", "", "runtime_error"}, {"crash", "", "runtime_error"},
				{"hog", "", "memory_limit"}, {"refused", "", "memory_limit"}, {"flood", "", "output_limit"},
				{"late", "thread __main__\nexit", "accepted"}, {"unclosed", "kept", "accepted"},
			},
			300 * time.Millisecond: {{"spin", "", "time_limit"}, {"child spins", "", "time_limit"}, {"sleep", "", "time_limit"}},
		} {
			submission := cellar.Submission{Code: gradedProgram, CPUTime: limit, Memory: 100 << 20}
			for _, each := range cases {
				submission.Cases = append(submission.Cases, cellar.Case{Stdin: each[0], Expected: &each[1]})
			}
			for i, result := range s.judge(t, submission).Cases {
				spun := strings.Contains(cases[i][0], "spin")
				if string(result.Verdict) != cases[i][2] || result.PeakMemoryBytes <= 0 || spun && result.CPUMS < 300 ||
					cases[i][0] == "raise" && !strings.Contains(result.Stderr, "1 / 0") {
					t.Errorf("%.20q: want %s, got %.600v", cases[i][0], cases[i][2], result)
				}
			}
		}
	})
	s.test(t, "grading/no case finds a trace of another", needs, func(t *testing.T) {
		// Each looks for all the traces, and then leaves one. The last line is the control.
		const program = `
import builtins, ctypes, mmap, os, site, socket, subprocess, sys, time
places = [".", "/tmp", "/dev/shm", os.path.expanduser("~"), site.getsitepackages()[0]]
def found():
    with socket.socket() as probe:
        served = probe.connect_ex(("127.0.0.1", 7777)) == 0
    files = any(os.path.exists(f"{place}/trace") for place in places)
    return served or files or open("given").read() != "as given" or "TRACE" in os.environ or hasattr(builtins, "trace")
print(found())
mq_open = ctypes.CDLL("librt.so.1").mq_open
assert mq_open(b"/trace", os.O_RDONLY) < 0
if os.uname().release != "4.4.0": mq_open(b"/trace", os.O_CREAT, 0o600, None)  # gVisor cannot refuse it
if (n := int(input())) < len(places): open(f"{places[n]}/trace", "w").close()
if n == 5: open("given", "r+").write("AS")
if n == 6: os.environ["TRACE"] = builtins.trace = "1"
if n == 7:
    listener = socket.create_server(("127.0.0.1", 7777))
    subprocess.Popen(["sleep", "60"], pass_fds=[listener.fileno()], start_new_session=True)
if n == 8:
    mapped = mmap.mmap(os.open("given", os.O_RDWR), 0)
    mapped[:] = mapped[:].upper()
print(found())`
		submission := cellar.Submission{Code: program, Files: []cellar.File{{Path: "given", Content: []byte("as given")}}}
		for _, n := range "8012345670" {
			submission.Cases = append(submission.Cases, cellar.Case{Stdin: string(n), Expected: new("False\nTrue")})
		}
		if judgement := s.judge(t, submission); judgement.Passed != len(submission.Cases) {
			t.Errorf("got %+v", judgement)
		}
	})
	s.test(t, "grading/a program and its input are files", needs, func(t *testing.T) {
		const program = `import os; print(os.read(0, os.fstat(0).st_size).decode(), open("/dev/stdin").read(), open(__file__).read(6))`
		cases := []cellar.Case{{Stdin: "a", Expected: new("a a import")}, {Stdin: "bc", Expected: new("bc bc import")}}
		if judgement := s.judge(t, cellar.Submission{Code: program, Cases: cases}); judgement.Passed != 2 {
			t.Errorf("got %+v", judgement)
		}
	})
	s.test(t, "grading/a program runs and ends as in an interpreter of its own", needs, func(t *testing.T) {
		for name, program := range map[string]string{
			"a stdout that needs globals": "import os, sys\nkept = []\nclass Fast:\n  write = kept.append\n" +
				"  def flush(self): os.write(1, ''.join(kept).encode()); kept.clear()\nsys.stdout = Fast(); print('ab')",
			"a finalizer that needs globals": "class Out:\n  def __del__(self): sys.stdout.write('ab')\nout = Out()\nimport sys",
			"stdout beside another file":     "out = open(1, 'w'); out.write('b'); print(end='a')",
			"a file in an old cycle":         "import gc\nclass A: out = open(1, 'w')\ngc.collect(); A.out.write('ab')",
			"globals that a module keeps":    "import sys\nout = open(1, 'w'); out.write('ab'); sys.kept = lambda: 0",
			"a tight recursion limit":        "import sys\nsys.setrecursionlimit(2005)\ndef f(n): return f(n - 1) if n else 'ab'\nprint(f(2000))",
			"the highest recursion limit":    "import sys; sys.setrecursionlimit(2**31 - 1); print('ab')",
			"exit with a keyword":            "print('ab'); exit(code=0)",
			"no stdout at the end":           "import sys; print('ab'); del sys.stdout",
			"its own folder":                 "import os; os.chdir(os.path.dirname(__file__)); print('ab')",
		} {
			if judgement := s.judge(t, cellar.Submission{Code: program, Cases: []cellar.Case{{Expected: new("ab")}}}); judgement.Passed != 1 {
				t.Errorf("%s: got %+v", name, judgement)
			}
		}
	})
	s.test(t, "grading/cases draw their own random numbers", needs, func(t *testing.T) {
		var drawn []string
		for _, result := range s.judge(t, cellar.Submission{Code: "import random; print(random.random())", Cases: make([]cellar.Case, 20)}).Cases {
			drawn = append(drawn, result.Stdout)
		}
		if slices.Sort(drawn); len(slices.Compact(drawn)) != 20 {
			t.Errorf("they drew %q", drawn)
		}
	})
}
