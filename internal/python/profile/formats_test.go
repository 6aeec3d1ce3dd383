package profile

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestJSON(t *testing.T) {
	t.Parallel()
	const first, second = `{"id":"007","n":1,"sent_at":5}`, `{"id":"008","sent_at":6}`
	const list, want = "[" + first + "," + second + "]", "2 | id text 007 | n float-1 1 | sent_at integer 5"
	checkExamples(t, []example{
		{"list.json", list, want, ""},
		{"bom.json", "\ufeff" + list, want, ""},
		{"lines.jsonl", first + "\r\n\r\n" + second + "\r\n", want, ""},
		{"lines.json", first + "\n" + second, want, ""},
		{"wrapped.json", `{"page":1,"result":{"items":` + list + `}}`, want, ""},
		{"two-lists.json", `{"links":[{"a":1}],"items":` + list + `}`, want, `Ambiguous: the longest list of records is used, not "links"`},
		{"columns.json", `{"id":["007","008"],"n":[1,null],"sent_at":[5,6]}`, want, ""},
		{"frame.json", `{"id":{"0":"007","1":"008"},"n":{"0":1,"1":null},"sent_at":{"0":5,"1":6}}`, want, ""},
		{"split.json", `{"columns":["id","n","sent_at"],"data":[["007",1,5],["008",null,6]]}`, want, ""},
		{"keyed.json", `{"a":{"n":1},"b":{"n":2}}`, "2 | n integer 1", "Ambiguous: the object's keys"},
		{"years.json", `[{"2023":1,"2024":2}]`, "1 | 2023 integer 1 | 2024 integer 2", ""},
		{"months.json", `[{"Jan 2024":1,"Feb 2024":2}]`, "1 | Jan 2024 integer 1 | Feb 2024 integer 2", ""},
		{"nested.json", `[{"a":{"b":1},"ok":true}]`, `1 | a other {"b": 1} | ok boolean true`, "Nested"},
		{"huge.json", `[{"a":100000000000000000000}]`, "1 | a integer 100000000000000000000", "too large for pandas"},
		{"ids.json", `[{"a":9007199254740993},{"a":null}]`, "2 | a float-1 9007199254740993", "too large for pandas"},
		{"settings.json", `{"debug":true}`, "no table", `Keys: "debug"`},
	})
}

func TestWorkbooksAndParquet(t *testing.T) {
	t.Parallel()
	sandbox := newSandbox(t, testenv.DataPackages()...)
	runScript(t, sandbox, "make_files.py", nil)
	var profiles []*Profile
	for _, example := range []example{
		{name: "plain.xlsx", want: want},
		{name: "report.xlsx", want: want, note: `This is sheet "Orders". The others: "Cover".`},
		{name: "typed-in.xlsx", want: want},
		{name: "remarks.xlsx", want: want, note: `below the table: row 7 "Source: head office", row 8 "checked by audit"`},
		{name: "renamed.xlsx", want: want},
		{name: "one-row.xlsx", want: "1 | column_1 integer 17 | column_2 float 4.5", note: "Ambiguous: row 1 holds values"},
		{name: "years.xlsx", want: "2 | land text Peru | 2023 integer 1 | 2024 integer 2", note: "Ambiguous: row 1"},
		{name: "plain.parquet", want: want},
		{name: "indexed.parquet", want: "3 | n integer-1 1 | kind text a", note: `the index, not as columns: "name"`},
		{name: "odd.parquet", want: "2 | n float-1 1 | list other [1] | price other-1 1.5", note: "decimal"},
		{name: "large.parquet", want: "300000 | n integer 0"},
	} {
		profile := describe(t, sandbox, example.name)
		example.check(t, profile)
		profiles = append(profiles, profile)
	}
	if large := profiles[len(profiles)-1]; !large.RowsExact || large.SampledRows != 200_000 {
		t.Errorf("a large Parquet file should be sampled, and counted exactly: %+v", large)
	}
	if found := disagreements(t, sandbox, profiles...); found != "" {
		t.Errorf("pandas disagrees:\n%s", found)
	}

	write(t, sandbox, "sent.json", `[{"sent_at":1700000000}]`)
	load := "import warnings, pandas as pd\nwith warnings.catch_warnings():\n  warnings.simplefilter('error')\n  " + describe(t, sandbox, "sent.json").Code
	if result, err := sandbox.Run(t.Context(), load+"\nstr(df.sent_at[0])", cellar.WithTimeout(patience)); err != nil || result.Text != "'1700000000'" {
		t.Errorf("the sandbox's pandas should load JSON as it is, with no warning: %+v, %v", result, err)
	}

	write(t, sandbox, "cut.xlsx", "PK\x03\x04 and no more")
	write(t, sandbox, "cut.parquet", "PAR1\x15 and no more")
	wantUnreadable(t, sandbox, "cut.xlsx", "not a sound workbook")
	wantUnreadable(t, sandbox, "cut.parquet", "not sound Parquet")
	wantUnreadable(t, sandbox, "metadata.parquet", "not sound Parquet")
	wantUnreadable(t, sandbox, "empty.xlsx", "sheets are empty")
}

func TestAMissingReaderIsNamed(t *testing.T) {
	t.Parallel()
	sandbox := newSandbox(t)
	for name, example := range map[string]example{
		"a.xlsx":    {content: "PK\x03\x04", want: "no table", note: "needs openpyxl"},
		"a.parquet": {content: "PAR1\x15", want: "no table", note: "needs pyarrow"},
	} {
		write(t, sandbox, name, example.content)
		example.check(t, describe(t, sandbox, name))
	}
}

func TestLargeFilesAreSampled(t *testing.T) {
	t.Parallel()
	const rows = 5000
	filler := strings.Repeat("é", 500)
	var csv, lines strings.Builder
	csv.WriteString("n,text\n")
	for n := range rows {
		fmt.Fprintf(&csv, "%d,\"a\n%s\"\n", n, filler)
		fmt.Fprintf(&lines, "{\"n\":%d,\"text\":%q}\n", n, filler)
	}
	sandbox := newSandbox(t, testenv.DataPackages()...)
	var profiles []*Profile
	for name, content := range map[string]string{
		"large.csv": csv.String(), "large.jsonl": lines.String(),
		"large.json": "[" + swap(strings.TrimSpace(lines.String()), "\n", ",") + "]",
	} {
		write(t, sandbox, name, content)
		profile := describe(t, sandbox, name)
		if profile.RowsExact || profile.SampledRows == 0 || profile.SampledRows >= rows || max(*profile.Rows-rows, rows-*profile.Rows) > rows/100 {
			t.Errorf("%s: %d rows, exact %v, sampled %d", name, *profile.Rows, profile.RowsExact, profile.SampledRows)
		}
		if text := profile.Text(); !strings.Contains(text, "(an estimate)") || !strings.Contains(text, "those of the first") {
			t.Errorf("%s: the text should say that it is a sample:\n%s", name, text)
		}
		profiles = append(profiles, profile)
	}
	if found := disagreements(t, sandbox, profiles...); found != "" {
		t.Errorf("pandas disagrees:\n%s", found)
	}
}

func TestTheCheckAgainstPandasCanFail(t *testing.T) {
	t.Parallel()
	sandbox := newSandbox(t, testenv.DataPackages()...)
	write(t, sandbox, "a.csv", orders)
	profile := describe(t, sandbox, "a.csv")
	*profile.Rows, profile.Columns[1].Type, profile.Columns[3].Nulls, profile.Columns[0].Samples = 4, "integer", 0, []any{"Zoe"}
	found := disagreements(t, sandbox, profile)
	for _, want := range []string{"3 rows, not 4", "zip: type text", "amount: nulls 1", "name: samples"} {
		if !strings.Contains(found, want) {
			t.Errorf("%q is missing from:\n%s", want, found)
		}
	}
}

func wantUnreadable(t *testing.T, sandbox *cellar.Sandbox, name, cause string) {
	t.Helper()
	if _, err := Describe(t.Context(), sandbox, name); !errors.Is(err, ErrUnreadable) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got %v, want an error that says %q", name, err, cause)
	}
}

func TestUnreadableFilesNameTheCause(t *testing.T) {
	t.Parallel()
	sandbox := newSandbox(t)
	for _, file := range [][3]string{
		{"empty.csv", "", "it is empty"},
		{"blank.csv", ",,\n\n", "only empty rows"},
		{"quote.csv", "a,b\n1,2\n3,\"x\n4,y\n", "opens in row 3"},
		{"binary.csv", "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "NUL bytes"},
		{"page.csv", "<!DOCTYPE html><p>Sign in", "HTML"},
		{"old.xls", "\xd0\xcf\x11\xe0", "save it as xlsx"},
		{"broken.jsonl", "{\"a\":1}\n{\"a\":\n", "line 2"},
		{"deep.json", strings.Repeat("[", 1<<20), "nested too deeply"},
	} {
		write(t, sandbox, file[0], file[1])
		wantUnreadable(t, sandbox, file[0], file[2])
	}
	write(t, sandbox, "folder/folder", orders)
	wantUnreadable(t, sandbox, "folder", "not a regular file")
}
