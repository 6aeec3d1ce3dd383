package cellartest

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

// dialect has the same few cells in one language. Those that show something leave it on stdout.
type dialect struct {
	set, show, showEnv, fail, die string
	// Each of these ends its cell with the status 3, and nothing after that runs.
	leave []string
	// Each of these prints "begun", and never ends.
	endless []string
}

var javaScript = dialect{
	set: "const x = await Promise.resolve(42)", show: "console.log(x)", showEnv: "console.log(process.env.A)",
	fail: "throw new RangeError('bad')", die: "process.kill(process.pid, 9)",
	leave: []string{
		"try { process.exit(3) } catch { console.log('caught') } console.log('after')",
		"await 1; process.exit(3); console.log('after')",
		"Promise.reject().catch(() => { process.exitCode = 3 })",
		"await new Promise(() => setTimeout(() => { process.exit(3); console.log('after') }))",
	},
	endless: []string{"console.log('begun'); for (;;);", "await 1; console.log('begun'); for (;;);", "console.log('begun'); await new Promise(() => {})"},
}

var dialects = map[cellar.Language]dialect{
	cellar.JavaScript: javaScript,
	cellar.TypeScript: javaScript,
	cellar.Bash: {
		set: "declare x=42", show: "echo $x", showEnv: "echo $A", fail: "set -e; f() { false; x=0; }; f; x=0", die: "builtin exit 3",
		leave: []string{
			"for i in 1 2; do exit 3; done; x=0", "f() { while :; do exit 3; done; }; f || x=0", "readonly count status; exit 3", "exit -253",
			"set -e; for i in 1 2; do (exit 3); done\nx=0", "set -e; (exit 3)\n(echo a; echo after)\n{ :; } >/absent/file",
		},
		endless: []string{"f() { echo begun; while :; do :; done; x=0; }; f; x=0", "bash -c 'echo begun; exec sleep 600'; x=0"},
	},
	cellar.R: {
		set: "x <- 42", show: "writeLines(format(x))", showEnv: "writeLines(Sys.getenv('A'))", fail: "stop('bad'); x <- 0", die: "base::quit(status = 3)",
		leave:   []string{"try(quit(status = 3)); x <- 0", "closeAllConnections(); q('no', 3)"},
		endless: []string{"cat('begun'); repeat {}", "cat('begun'); Sys.sleep(600)"},
	},
}

// TestLanguages is [TestBackend] for the kernels of other languages, out of those whose runtimes the sandboxes have.
func TestLanguages(t *testing.T, newBackend func(*testing.T) cellar.Backend, languages ...cellar.Language) {
	t.Helper()
	s := newSuite(t, newBackend)
	particular := map[cellar.Language]func(*testing.T, *cellar.Kernel){
		cellar.JavaScript: runJavaScript, cellar.TypeScript: runTypeScript, cellar.Bash: runBash, cellar.R: runR,
	}
	for _, language := range languages {
		t.Run(string(language), func(t *testing.T) {
			t.Parallel()
			sandbox := s.open(t, cellar.Spec{Env: map[string]string{"A": "sandbox"}})
			particular[language](t, sandbox.Kernel(language.Kernel("other")))
			s.speak(t, sandbox, language)
			_, err := s.open(t, cellar.Spec{Env: map[string]string{"PATH": "/absent"}}).Run(t.Context(), "1", cellar.WithLanguage(language))
			if !errors.Is(err, cellar.ErrUnsupported) || !strings.Contains(err.Error(), "install it") {
				t.Errorf("a missing runtime gave %v", err)
			}
		})
	}
}

func (s *suite) speak(t *testing.T, sandbox *cellar.Sandbox, language cellar.Language) {
	cells, kernel := dialects[language], sandbox.Kernel(language.Kernel(""))
	wantValue(t, sandbox, "x = 'python'", "")
	wantText(t, run(t, sandbox, cells.set, cellar.WithLanguage(language)), "")
	wantStdout(t, run(t, kernel, cells.showEnv, cellar.WithEnv(map[string]string{"A": "é=1"})), "é=1\n")
	wantStdout(t, run(t, kernel, cells.showEnv), "sandbox\n")
	if failed := run(t, kernel, cells.fail); failed.Status != cellar.StatusError || failed.Error == nil {
		t.Errorf("a failing cell gave %s", summarize(failed))
	}
	for _, code := range cells.leave {
		if left := run(t, kernel, code); left.Status != cellar.StatusError || left.ExitCode == nil || *left.ExitCode != 3 || left.Stdout+left.Stderr != "" {
			t.Errorf("%q gave %s", code, summarize(left))
		}
		wantStdout(t, run(t, kernel, cells.show), "42\n")
	}
	for _, code := range cells.endless {
		finish := begin(t, kernel, code)
		must(t, kernel.Interrupt(t.Context()))
		wantStatus(t, finish(), cellar.StatusCancelled)
		wantStdout(t, run(t, kernel, cells.show), "42\n")
	}
	if died := run(t, kernel, cells.die); died.Status != cellar.StatusCrashed || died.State != cellar.StateLost {
		t.Errorf("a cell that ended its process gave %s", summarize(died))
	}
	wantText(t, run(t, kernel, cells.set), "")
	if s.has(cellar.FeatureSnapshots) {
		snapshot, err := sandbox.Snapshot(t.Context(), "")
		must(t, err)
		if want := "all the variables, in the kernel " + language.Kernel(""); !slices.Contains(snapshot.Missing, want) {
			t.Errorf("the snapshot misses %q, want %q", snapshot.Missing, want)
		}
		wantStdout(t, run(t, kernel, cells.show), "42\n")
		must(t, sandbox.Pause(t.Context()))
		if resumed := run(t, kernel, cells.set); resumed.State != cellar.StateLost || !strings.Contains(resumed.Hint, "only Python's variables are saved") {
			t.Errorf("the first cell after a pause gave %s", summarize(resumed))
		}
	}
	wantValue(t, sandbox, "x", "'python'")
}

func wantStdout(t *testing.T, result *cellar.Result, text string) {
	t.Helper()
	if result.Status != cellar.StatusOK || result.State != cellar.StateKept || result.Stdout != text {
		t.Fatalf("want the output %.200q, got %s", text, summarize(result))
	}
}

func runJavaScript(t *testing.T, kernel *cellar.Kernel) {
	wantValue(t, kernel, "let a = 1; ({a})", "{ a: 1 }")
	wantValue(t, kernel, "a += 4; var b = a; b", "5")
	wantValue(t, kernel, "await (a + b)", "10")
	wantValue(t, kernel, "let a = 2; (async () => a)()", "2")
	wantValue(t, kernel, "import fs, {existsSync as has} from 'fs'\nconst text = `\nimport a from \"b\"`; text", `'\nimport a from "b"'`)
	wrote := run(t, kernel, "fs.writeFileSync('m.mjs', 'export const n = 7'); (await import('./m.mjs')).n + has('m.mjs')")
	if wantText(t, wrote, "8"); len(wrote.Files) != 1 {
		t.Errorf("got the files %v, want m.mjs", wrote.Files)
	}
	wantException(t, run(t, kernel, "fs.mkdirSync('node_modules'); require('late')"), "Error", "Cannot find module")
	wantValue(t, kernel, `fs.mkdirSync('node_modules/late'); fs.writeFileSync('node_modules/late/package.json', '{"main": "m.js"}')
		fs.writeFileSync('node_modules/late/m.js', 'module.exports = 5'); require('late')`, "5")
	wantValue(t, kernel, "#!/usr/bin/env node\nimport os from 'os'\nrequire.main === module && import.meta.url.endsWith(__filename)", "true")
	wantException(t, run(t, kernel, "import {absent} from 'fs'"), "SyntaxError", "no export named 'absent'")
	wantValue(t, kernel, "export default {a: 1, b: 2}; export default function () {}; export default function own() {}; own.name", "'own'")
	wantValue(t, kernel, "export * from 'os'; export {sep} from 'path'; 1", "1")
	if rejected := run(t, kernel, "Promise.reject(new Error('alone')); 1"); !strings.Contains(rejected.Stderr, "alone") || strings.Contains(rejected.Stderr, ".cjs") {
		t.Errorf("an unhandled rejection gave %s", summarize(rejected))
	}
	wantException(t, run(t, kernel, "const a = 1"), "SyntaxError", "use the same keyword")
	finish := begin(t, kernel, "console.log('begun'); await new Promise(() => {})")
	must(t, kernel.Interrupt(t.Context()))
	if waiting := finish(); !strings.Contains(waiting.Stderr, "may go on") {
		t.Errorf("an interrupted wait gave %s", summarize(waiting))
	}
	wantException(t, run(t, kernel, "null.x"), "TypeError", "null")
	wantException(t, run(t, kernel, "1 + )"), "SyntaxError", ")")
	wantStdout(t, run(t, kernel, "console.log('"+strings.Repeat("é", 100_000)+"'.length)"), "100000\n")
}

func runTypeScript(t *testing.T, kernel *cellar.Kernel) {
	wantValue(t, kernel, "import path from 'path'; interface P { n: number }\nconst p: P = { n: 1 }; p", "{ n: 1 }")
	wantValue(t, kernel, "path.sep as string", "'/'")
	wantValue(t, kernel, "import {Readable, ReadableOptions} from 'stream'; const o: ReadableOptions = {}; Readable.name", "'Readable'")
	wantException(t, run(t, kernel, "let q: = 3"), "SyntaxError", "")
	wantText(t, run(t, kernel, "import fs = require('fs'); fs.writeFileSync('lib.ts', 'export const n: number = 7')"), "")
	wantValue(t, kernel, "import {n} from './lib'; n", "7")
	if failed := run(t, kernel, "interface A {\n  n: number\n}\n\nthrow new Error()"); failed.Error == nil || !strings.Contains(failed.Error.Traceback, ":5:") {
		t.Errorf("an error on line 5 gave %s", summarize(failed))
	}
}

func runBash(t *testing.T, kernel *cellar.Kernel) {
	left := run(t, kernel, "cd /usr; exit 3; cd /")
	if left.Status != cellar.StatusError || left.ExitCode == nil || *left.ExitCode != 3 {
		t.Errorf("exit gave %s", summarize(left))
	}
	wantStdout(t, run(t, kernel, "cat; pwd"), "/usr\n")
	_, err := kernel.Run(t.Context(), "1", cellar.WithLanguage(cellar.R))
	wantError(t, "a cell of another language", err, cellar.ErrInvalid)
	_, err = kernel.Run(t.Context(), "echo \x00")
	wantError(t, "a NUL", err, cellar.ErrInvalid)
	if _, err = kernel.Run(t.Context(), "1", cellar.WithLanguage("cobol")); !errors.Is(err, cellar.ErrInvalid) || !strings.Contains(err.Error(), "javascript") {
		t.Errorf("an unknown language gave %v", err)
	}
}

func runR(t *testing.T, kernel *cellar.Kernel) {
	both := run(t, kernel, "1 + 1; 'é'")
	wantStdout(t, both, "[1] 2\n")
	wantText(t, both, `[1] "é"`)
	wantException(t, run(t, kernel, "stop('bad')"), "simpleError", "bad")
	plotted := run(t, kernel, "plot(1:3); hist(1:9)")
	if len(plotted.Displays) != 2 || !bytes.HasPrefix(plotted.Displays[1].Bytes("image/png"), []byte("\x89PNG")) || len(plotted.Files) > 0 {
		t.Errorf("two plots gave %s", summarize(plotted))
	}
	run(t, kernel, "plot(1); dev.off(); pdf('own.pdf'); plot(2)")
	wantValue(t, kernel, "names(dev.cur())", `[1] "pdf"`)
	wantValue(t, kernel, "is.na(Sys.timezone())", "[1] FALSE")
}
