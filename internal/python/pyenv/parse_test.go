package pyenv

import (
	"reflect"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestCheckRequirement(t *testing.T) {
	for _, spec := range append(testenv.DataPackages(), "pandas", " A.b_c-1 ", "x[a, b]>=1.0,<2", "x (==1.*)", "x~=1.4.2", "x==1!2.0rc1+cpu", "zipp", "jaraco.tar-tools",
		`x; (os_name=="posix" or sys_platform != 'win32') and "arm" not in platform_machine`) {
		if err := CheckRequirement(spec); err != nil {
			t.Error(err)
		}
	}
	for _, spec := range []string{"", " ", "-e .", "--index-url=http://h.test", "-rreq.txt", ".", "..", "./x", "/x", "a/b", `a\b`, "~/x", "${X}",
		"x @ https://u:s3cret@h.test/x.whl", "x@file:///x", "git+https://h.test/x", "x-1.0-py3-none-any.whl", "x.tar.gz", "X.ZIP[a]", "x.tgz>=1", "x==1.0.tar.gz",
		"x --hash=sha256:0", "x\n-e .", "x\x00", "x y", "x,y", "x=1", "x>=", "x;", "x; --pre", `x; (os_name=="a"`, `x; os_name=="/../y"`, "x # c", "pаndas", strings.Repeat("x", 501)} {
		if err := CheckRequirement(spec); err == nil || strings.ContainsAny(err.Error(), "\n\x00") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: err = %v", spec, err)
		}
	}
	if _, err := Resolve(t.Context(), Request{Packages: []string{"-e ."}}); err == nil || !strings.Contains(err.Error(), "plain requirement") {
		t.Errorf("Resolve: err = %v", err)
	}
}

func TestSatisfies(t *testing.T) {
	env := Env{Version: "3.12.1"}
	for specifiers, want := range map[string]bool{
		"": true, ">=3.9": true, ">=3.12.1": true, ">= 3.13": false, ">3.12": true, ">3.12.1": false, "<3.12": false, "<4": true, "<=3.12": false,
		"==3.12": false, "==3.12.1.0": true, "==3.12.*": true, "==3.1.*": false, "!=3.12.*": false, "!=3.11.*": true, "!=3.12.1": false,
		"~=3.10": true, "~=3.11.0": false, "~=3.12.2": false, "~=3.12.0": true, "===3.12.1": true, "===3.12": false,
		">=3.10, <3.12": false, ">=3.10,<3.13,": true, ">=3.12.1rc1": true, "==3.12.1rc1": false, "<3.13.0a0": true, ">=3.12.1.post1": false,
	} {
		if got, err := env.Satisfies(specifiers); got != want || err != nil {
			t.Errorf("%q: got %v, %v", specifiers, got, err)
		}
	}
	for _, specifiers := range []string{"3.12", ">=", "^3.10", ">=3.*", "~=3", "<3, banana", ">=3.10 <4"} {
		if _, err := env.Satisfies(specifiers); err == nil {
			t.Errorf("%q is accepted", specifiers)
		}
	}
}

func TestParseScript(t *testing.T) {
	const header = "# /// script\n# requires-python = \">=3.11\"\n#\n# dependencies = [\n#   \"rich\",  # tables\n#   'x<3',\n# ]\n# ///"
	full := Script{[]string{"rich", "x<3"}, ">=3.11"}
	for name, c := range map[string]struct {
		source string
		want   Script
	}{
		"none":               {"print(1)\n", Script{}},
		"at the very end":    {header, full},
		"after a shebang":    {"#!/usr/bin/env python\n" + header + "\n# a comment\nprint(1)\n", full},
		"saved on Windows":   {"\ufeff" + strings.ReplaceAll(header+"\nprint(1)\n", "\n", "\r\n"), full},
		"unclosed":           {"# /// script\n# dependencies = ['x']\nprint(1)\n# ///\n", Script{}},
		"another type":       {strings.Replace(header, "script", "scripture", 1), Script{}},
		"indented":           {"  " + strings.ReplaceAll(header, "\n", "\n  "), Script{}},
		"closing line twice": {"# /// script\n# note = '''\n# ///\n# '''\n# dependencies = ['x']\n# ///\n", Script{Dependencies: []string{"x"}}},
		"tool tables":        {"# /// script\n# dependencies = ['x']\n# [tool.uv]\n# index-url = 'http://h.test'\n# ///\n", Script{Dependencies: []string{"x"}}},
	} {
		if got, err := ParseScript(c.source); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	for source, cause := range map[string]string{
		header + "\n\n" + header:                                      "more than one",
		header + "\n" + header:                                        "more than one",
		"# /// script\n# dependencies = [x\n# ///":                    "cannot be read",
		"# /// script\n# dependencies = 'x'\n# ///":                   "cannot be read",
		"# /// script\n# dependencies = ['-e .']\n# ///":              "plain requirement",
		"# /// script\n# requires-python = '3.11'\n# ///":             "requires-python",
		"# /// script\n" + strings.Repeat("# #pad\n", 9000) + "# ///": "limit",
	} {
		if _, err := ParseScript(source); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.60q: err = %v, want %q", source, err, cause)
		}
	}
}
