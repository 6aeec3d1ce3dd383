package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestJudgeGoesOnWhereItStopped(t *testing.T) {
	folder := t.TempDir()
	programs := placeFile(t, filepath.Join(folder, "in.jsonl"), "\ufeff"+`{"id": 1, "code": "a"}`+"\r\n\r\n"+`{"code": "same"}`+"\n"+`{"code": "same"}`)
	out := filepath.Join(folder, "out.jsonl")
	judge := func(runs int, args ...string) {
		t.Helper()
		fake := &cellartest.Fake{}
		invoke(t, fake, "", append([]string{"judge", programs, "--out", out}, args...)...).exits(0, "graded 3 of 3, 3 accepted")
		if len(fake.Calls()) != runs {
			t.Errorf("%d programs ran, want %d", len(fake.Calls()), runs)
		}
	}
	judge(3)
	judge(0)
	whole, _ := os.ReadFile(out)
	placeFile(t, out, string(whole[:len(whole)-20]))
	judge(1)
	if again, _ := os.ReadFile(out); len(verdictsIn(t, string(again))) != 3 {
		t.Errorf("the verdicts are %s", again)
	}
	judge(3, "--cpu-time", "1s")

	invoke(t, &cellartest.Fake{}, "", "judge", programs, "--out", programs).refuses("other than verdicts")
	placeFile(t, programs, `{"code": "a"}`+"\n"+`{"code": "b", "cases": [{"output": "1"}]}`)
	invoke(t, &cellartest.Fake{}, "", "judge", programs).refuses("line 2", `"output"`)
}

func TestJudgeKeepsOneVerdictForEachLineOfAnEditedFile(t *testing.T) {
	folder := t.TempDir()
	out := filepath.Join(folder, "out.jsonl")
	judge := func(runs int, names ...string) string {
		t.Helper()
		programs, fake := "", &cellartest.Fake{}
		for _, name := range names {
			programs += fmt.Sprintf(`{"code": "", "metadata": %q}`+"\n", name)
		}
		invoke(t, fake, "", "judge", placeFile(t, filepath.Join(folder, "in.jsonl"), programs), "--out", out).exits(0)
		text, _ := os.ReadFile(out)
		verdicts, got := verdictsIn(t, string(text)), make([]string, 10)
		for _, verdict := range verdicts {
			got[verdict.Line-1] += verdict.Metadata
		}
		if !slices.Equal(got[:len(names)], names) || len(verdicts) != len(names) || len(fake.Calls()) != runs {
			t.Errorf("%q: %d programs ran, want %d, and the verdicts are\n%s", names, len(fake.Calls()), runs, text)
		}
		return string(text)
	}
	for line := range strings.Lines(judge(2, "same", "same")) {
		if strings.Contains(line, `"line":2`) {
			placeFile(t, out, line)
		}
	}
	before := judge(2, "same", "same", "b")
	judge(2, "new", "same", "same", "edited")
	copies, _ := filepath.Glob(out + ".*.old")
	if len(copies) != 1 {
		t.Fatalf("the copies are %q", copies)
	} else if kept, _ := os.ReadFile(copies[0]); string(kept) != before {
		t.Errorf("the copy has %s", kept)
	}
	judge(0, "edited", "same")
}

type verdictLine struct {
	Line     int
	Metadata string
	cellar.Judgement
}

func verdictsIn(t *testing.T, text string) (all []verdictLine) {
	for line := range strings.Lines(text) {
		all = append(all, verdictLine{})
		noError(t, json.Unmarshal([]byte(line), &all[len(all)-1]))
	}
	return all
}

// wantVerdicts grades programs whose metadata is the verdict that they should get, or "failed" for any but accepted.
func wantVerdicts(t *testing.T, programs string, count int) {
	t.Helper()
	testenv.NeedNamespaces(t)
	verdicts := verdictsIn(t, complete(t, program(t, "judge", placeFile(t, filepath.Join(t.TempDir(), "in.jsonl"), programs))).exits(0).stdout)
	for _, got := range verdicts {
		failed := got.Metadata == "failed" && got.Verdict != cellar.VerdictAccepted && got.Verdict != cellar.VerdictJudgeError
		if string(got.Verdict) != got.Metadata && !failed {
			t.Errorf("want %s, got %s: %+v %+v", got.Metadata, got.Verdict, got.Compile, got.Cases)
		}
	}
	if len(verdicts) != count {
		t.Errorf("%d programs were graded, want %d", len(verdicts), count)
	}
}

func TestJudgeInEachLanguage(t *testing.T) {
	for language, sources := range map[string][]string{
		"bash": {"bash", "read n; echo $((2 * n))", "accepted", "while :; do :; done", "time_limit"},
		"javascript": {"node", "console.log(2 * require('fs').readFileSync(0, 'utf8'))", "accepted",
			"console.log(42 + ' '.repeat(900000) + '!'); process.exit(0)", "wrong_answer", "for (let a = [];;) a.push(Buffer.alloc(1e7, 1))", "memory_limit"},
		"cpp": {"g++", "#include <cstdio>\nint main() { int n; scanf(\"%d\", &n); printf(\"%d\", 2 * n); }", "accepted",
			"int main() {", "compile_error", "int main() { return *(volatile int *)0; }", "runtime_error",
			"#include <iostream>\nchar s[9]; int main() { std::cin >> s + 1; typeof(1) n = 42; std::cout << n; }", "accepted",
			"#include <bit>\n#include <cstdio>\nint f(int n) { volatile char a[64] = {}; return n ? f(n - 1) + a[1] : 41; }\n" +
				"int main() { printf(\"%d\", f(500000) + std::popcount(1u)); }", "accepted"},
		"go": {"go", "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"42\") }", "accepted"},
		"java": {"javac", "public class Twice { public static void main(String[] a) { System.out.println(2 * new java.util.Scanner(System.in).nextInt()); } }", "accepted",
			"package a.b; /* public class No { */ class Run { String s = \"}\"; char c = '}';\npublic class Inner {}\n" +
				"public static void main(String[] a) { System.out.println(Solution.n); } } public class Solution { static int n = 42; }", "accepted"},
	} {
		t.Run(language, func(t *testing.T) {
			// A sandbox sees what is below /usr, and CI has all of these there.
			if path, err := exec.LookPath(sources[0]); err != nil || !strings.HasPrefix(path, "/usr/") && !strings.HasPrefix(path, "/bin/") {
				testenv.Unavailable(t, "this test needs %s below /usr", sources[0])
			}
			programs := ""
			for i := 1; i < len(sources); i += 2 {
				line, _ := json.Marshal(map[string]any{
					"language": language, "code": sources[i], "metadata": sources[i+1], "memory_bytes": 200 << 20, "cpu_seconds": 2,
					"cases": []cellar.Case{{Stdin: "21", Expected: new("42")}},
				})
				programs += string(line) + "\n"
			}
			wantVerdicts(t, programs, len(sources)/2)
		})
	}
}

// The set and its harness are OpenAI's HumanEval, from its package. The harness runs here only on its own solutions and these small changes to them.
const humanEval = `
import json
from human_eval.data import read_problems
from human_eval.execution import check_correctness
for number, problem in enumerate(read_problems().values()):
    solution = problem["canonical_solution"]
    def write(completion, verdict):
        code = f"{problem['prompt']}{completion}\n{problem['test']}\ncheck({problem['entry_point']})"
        print(json.dumps({"code": code, "metadata": verdict}), flush=True)
    write(solution, "accepted")
    changed = solution.replace("return ", "return not ", 1) if number % 3 else solution.replace("0", "1", 1).replace("==", ">=", 1)
    write(changed, "accepted" if check_correctness(problem, changed, 5)["passed"] else "failed")
`

func TestJudgeAgreesWithHumanEvalsHarness(t *testing.T) {
	testenv.NeedNamespaces(t)
	env, err := pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t), Packages: []string{"human-eval==1.0.3"}})
	noError(t, err)
	writer := exec.Command(env.Executable, "-c", "import multiprocessing; multiprocessing.set_start_method('fork')"+humanEval)
	writer.Env, writer.Stderr = append(os.Environ(), "PYTHONPATH="+env.SiteDirs[0]), os.Stderr
	programs, err := writer.Output()
	noError(t, err)
	wantVerdicts(t, string(programs), 2*164)
}
