package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func codeRun(fake *cellartest.Fake) []string {
	var code []string
	for _, call := range fake.Calls() {
		code = append(code, call.Code)
	}
	return code
}

func TestCellsRunInTheCommandLinesOrderWithCheckpointsBetween(t *testing.T) {
	t.Chdir(t.TempDir())
	fake := &cellartest.Fake{}
	invoke(t, fake, "d", "run", "-c", "a", placeFile(t, "b.py", "b"), "--code=c", "--keep-going", "-", "-c", "", "-c", "e,f", "--", placeFile(t, "-g", "g")).exits(0)
	if got, want := codeRun(fake), []string{"a", "b", "c", "d", "", "e,f", "g"}; !slices.Equal(got, want) {
		t.Errorf("ran %q, want %q", got, want)
	}
	if sandboxes := fake.Sandboxes(); len(sandboxes) != 1 || len(sandboxes[0].Controls()) != 6 || sandboxes[0].Err() == nil {
		t.Errorf("want one sandbox, closed after 6 checkpoints: %+v", sandboxes[0].Controls())
	}
}

func TestExitCodes(t *testing.T) {
	fake := &cellartest.Fake{}
	fake.On("good", cellar.Result{Text: "1"})
	fake.On("raises", cellar.Result{Stdout: "so far", Error: &cellar.Exception{Name: "E", Traceback: "Traceback\nE"}})
	fake.Handle("hangs", cellartest.Hang)
	fake.Handle("unrunnable", func(context.Context, cellartest.Call) (cellar.Result, error) {
		return cellar.Result{}, errors.New("no kernel")
	})
	invoke(t, fake, "", "run", "-cgood", "-craises", "-cgood").exits(1, "Traceback\nE\n").prints("1\nso far")
	invoke(t, fake, "", "run", "-c", "hangs", "-cgood", "--keep-going", "--timeout=50ms").exits(1, "status: timeout", "hint: ").prints("1\n")
	invoke(t, fake, "", "run", "-cunrunnable", "-cgood").exits(2, "no kernel").prints("")
	invoke(t, fake, "", "run", "-cgood", "-cunrunnable").exits(1, "no kernel")

	results := invoke(t, fake, "", "run", "--json", "--keep-going", "-craises", "-cgood").exits(1).results()
	if len(results) != 2 || results[0].Stdout != "so far" || results[1].Text != "1" {
		t.Errorf("got %+v", results)
	}
}

func TestALostSandboxIsMadeAgainWithItsAttachments(t *testing.T) {
	t.Chdir(t.TempDir())
	fake := &cellartest.Fake{}
	fake.Handle("die", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Sandbox.Kill()
		return cellar.Result{}, nil
	})
	invoke(t, fake, "", "run", "--keep-going", "--file", placeFile(t, "in/a,b.csv", "1"), "-cdie", "-cnext").exits(1, "new sandbox")
	if content, _ := fake.Sandboxes()[1].File("a,b.csv"); string(content) != "1" {
		t.Errorf("the second sandbox has %q", content)
	}
}

func TestInputsAreCheckedBeforeAnythingStarts(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"a/data.csv": "", "b/data.csv": "", "book.ipynb": "{}", "large.py": strings.Repeat("#", 4<<20+1),
		"ansi.py": "1\n'caf\xe9'", "unmarked.py": "1\x00\n\x00", "unknown.py": "# coding: martian\n", "mislabelled.py": "# coding: ascii\n'\xe9'",
		"header.py": "# /// script\n# dependencies = 'pandas'\n# ///", "future.py": "# /// script\n# requires-python = '>=9'\n# ///",
	} {
		placeFile(t, name, content)
	}
	for args, parts := range map[string][]string{
		"absent.py":                           {"absent.py", "no such file"},
		"print(1)":                            {"-c"},
		"a":                                   {"folder"},
		"book.ipynb":                          {"notebook"},
		"large.py":                            {"large.py", "4 MiB", "--file"},
		"ansi.py":                             {"line 2", "UTF-8"},
		"unmarked.py":                         {"UTF-16"},
		"unknown.py":                          {"martian"},
		"mislabelled.py":                      {"line 2", "ascii"},
		"header.py":                           {"header.py", "dependencies"},
		"future.py":                           {">=9", "--python"},
		"- -":                                 {"once"},
		"-c \xff":                             {"UTF-8"},
		"--file absent.csv":                   {"absent.csv", "no such file"},
		"--file a":                            {"--mount"},
		"--file a/data.csv --file b/data.csv": {"a/data.csv", "b/data.csv", "rename"},
		"--file large.py --disk 1MiB":         {"1 MiB", "--disk"},
		"--out large.py":                      {"large.py", "--out"},
	} {
		invoke(t, &cellartest.Fake{}, "", append([]string{"run", "--backend", "local", "--python", testenv.Python(t), "-c", "1"}, strings.Fields(args)...)...).refuses(parts...)
	}
	invoke(t, &cellartest.Fake{}, "", "run").refuses("no code")
}

func TestSourceFilesAsPeopleSaveThem(t *testing.T) {
	for saved, want := range map[string]string{
		"\ufeff'é'\r\n1\r2":                         "'é'\n1\n2",
		"'\ufffd'":                                  "'\ufffd'",
		"\xff\xfe\xe9\x00\r\x00\n\x00":              "é\n",
		"\xfe\xff\x00\xe9":                          "é",
		"# -*- coding: latin-1 -*-\r\n\xe9":         "\né",
		"#!/bin/python\n# coding=cp1252\n\x80":      "\n€",
		"\n# vim: fileencoding=shift_jis\n\x8c\xea": "\n語",
		"# coding: cp932\n\x8c\xea":                 "\n語",
		"# coding: utf_8_sig\né":                    "\né",
		"x = 1\n# coding: latin-1\né":               "\né",
	} {
		if got, err := decodeSource([]byte(saved)); err != nil || !strings.HasSuffix(got, want) || strings.HasPrefix(got, "\ufeff") {
			t.Errorf("%q became %q (%v), want it to end in %q", saved, got, err, want)
		}
	}
}

func TestScriptHeadersAddPackages(t *testing.T) {
	script := "\ufeff# /// script\r\n# requires-python = '>=3.10'\r\n# dependencies = ['rich>=13']\r\n# ///\r\n"
	config := invoke(t, &cellartest.Fake{}, script, "run", "--with", "numpy", "--python", testenv.Python(t)).exits(0).config
	if !slices.Equal(config.Packages, []string{"numpy", "rich>=13"}) {
		t.Errorf("got %q", config.Packages)
	}
}

func TestRequiresPythonIsCheckedAgainstAnImagesOwn(t *testing.T) {
	fake := &cellartest.Fake{} // whose Python is 3.12.0
	invoke(t, fake, "# /// script\n# requires-python = '==3.12.0'\n# ///", "run", "--image", "any").exits(0)
	invoke(t, fake, "# /// script\n# requires-python = '!=3.12.0'\n# ///", "run", "--image", "any").exits(2, "this is 3.12.0")
	if len(fake.Calls()) != 1 {
		t.Errorf("ran %q", codeRun(fake))
	}
}

func TestNoControlCharacterOfTheGuestsGetsOut(t *testing.T) {
	t.Chdir(t.TempDir())
	const raw = "a\x1b[2J\u009b\u202e"
	fake := &cellartest.Fake{}
	fake.On("", cellar.Result{
		Stdout: raw, Stderr: raw, Text: raw, Hint: raw, Displays: []cellar.Display{{raw: ""}}, Error: &cellar.Exception{Name: raw, Message: raw},
		Files: []cellar.File{{Path: raw, Content: []byte{}}, {Path: "unreadable" + raw}},
	})
	for _, format := range []string{"--json=false", "--json"} {
		ended := invoke(t, fake, "1", "run", "--out", "out", format).exits(1, `a\x1b[2J`)
		entries, err := os.ReadDir("out")
		noError(t, err)
		if all := ended.stdout + ended.stderr + entries[0].Name(); strings.ContainsAny(all, "\x1b\u009b\u202e") {
			t.Errorf("with %s: %q", format, all)
		}
		if format == "--json" && ended.results()[0].Stdout != raw {
			t.Errorf("JSON changed the output: %s", ended.stdout)
		}
	}
}

func TestDoctorReportsWhatItFinds(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureDiskLimit}}
	hasParts(t, invoke(t, fake, "", "doctor").exits(1).stdout, "No sandbox", "trial cell", "not enforced")

	fake.FailCreate(errors.New("no namespaces: turn them on"))
	var found diagnosis
	noError(t, json.Unmarshal([]byte(invoke(t, fake, "", "doctor", "--json").exits(1).stdout), &found))
	if found.OK || found.Problem != "no namespaces: turn them on" || len(found.Unenforced) != 3 || len(found.Features) != len(cellar.AllFeatures()) {
		t.Errorf("got %+v", found)
	}
}

func TestTypedCodeIsWhole(t *testing.T) {
	for code, whole := range map[string]bool{
		"": true, "x = 1": true, "x[1:]": true, "s = 'a:' # (": true, "for n in m: print(n)": true, "!echo it's (": true, "'open": true, "f('a": true,
		"if x:": false, "if x:  # why": false, "if x:\n    y": false, "if x:\n    y\n": true, "if x:\n    y\n  ": true, "@cache": false,
		"if x:\n    y\nz": true, "if x:\n    y\nelse:": false, "if x:\n    y\n# note": false, "%%time\nx": false,
		"f(1,": false, "f(1,\n": false, "f(1,\n2)": true, "{'a':\n1}": true, "def f(a,\n b):": false, "if x:\n  f(\n": false,
		"'''a": false, "'''a:\n\n": false, "'''a\n'''": true, `'\''`: true, `x = 1 + \`: false, "x = 1 + \\\n2": true, "(7\n% 4)": true,
	} {
		if isWholeCell(code) != whole {
			t.Errorf("%q: want %v", code, whole)
		}
	}
}
