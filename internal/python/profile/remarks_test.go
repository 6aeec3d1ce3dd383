package profile

import (
	"fmt"
	"strings"
	"testing"
)

const (
	shopsHeader = "region,shops,staff\n"
	shopsBody   = "North,4,31\nSouth,9,77\nEast,2,12\n"
	shops       = shopsHeader + shopsBody
	wantShops   = "3 | region text North | shops integer 4 | staff integer 31"
)

func TestRemarksAreNotRows(t *testing.T) {
	t.Parallel()
	var examples []example
	add := func(content, want, note string) {
		examples = append(examples, example{fmt.Sprint(len(examples), ".csv"), content, want, note})
	}
	for _, footer := range []string{
		"\"Note: staff are counted once, so\",, \n the sums differ.,,\n",
		"Source: the census, 2023\n",
		"\nPrepared by,head office,\n,checked by,audit\nRows,3,\n",
		"* provisional, may change, see above\n† estimated\n",
		"Footnotes,,\n1,Without seasonal staff,\n2,Estimated,\n",
		"Figures are rounded to whole numbers,,\n",
		"Stand: Januar,,\nAlle Angaben ohne Gewähr,,\n",
		"Remarks,,\nNorth closed in May,,\nPage 1 of 1,,\n",
		"a Provisional.,,\n", ",15,120\n", "Insgesamt,15,120\n", "\nExported on March 3, 2024, 10\n",
		",,Source: head office\n",
		"Total,15,120\nAverage,5,40\n# end, of, the, file\n",
		"Notes:\n" + strings.Repeat("one more line, of many\n", 30),
	} {
		add(shops+footer, wantShops, "below the table: row ")
	}
	for _, remark := range []string{
		"# by the night job, do not edit\n", "#by the job,not by hand,ever\n", "  # a; b; c; d\n", "// one, two, three, four\n",
		"# West,6,40\n", "Note: the rest is estimated,,\n", "\"# quoted, and padded\",,\n",
	} {
		add(remark+shops, wantShops, "above the table: row 1")
		add(shopsHeader+remark+shopsBody, wantShops, "remarks or repeats of the header: row 2")
		add(swap(shops, "East", remark+"East"), wantShops, "remarks or repeats of the header: row 4")
	}
	for _, preamble := range []string{"Report,Sales,Q1\n\n", "latitude,longitude,zone\n52.5,13.4,GMT\n\n"} {
		add(preamble+shops, wantShops, "above the table: row 1")
	}
	add(strings.Repeat("# a, b\n", 300)+swap(shops, ",", ";"), wantShops, "and 296 more")
	add(swap(shops, "South", strings.Repeat("# a, b\n", 300)+",,\nSouth")+"Total,15,120\n", wantShops, "and 296 more")
	for _, footer := range []string{"\n1,Provisional,\n", "Prices exclude VAT, see page 4\n"} {
		add("id,name,n\n1,bolt,4\n2,nut,9\n"+footer, "2 | id integer 1 | name text bolt | n integer 4", "below the table")
	}
	add(swap(shops, "East", "Figures below are estimates,,\nEast"), wantShops, "remarks or repeats of the header: row 4")
	add("n\n1\n# one, two\n2\nSource: a count\n", "2 | n integer 1", "below the table")
	add("# a list, by hand\nname,team\nAnn,red\n# left, in May\nBo,blue\n\nAsk the office\n", "2 | name text Ann | team text red", "Ambiguous: row 2 is taken as the header")
	checkExamples(t, examples)
}

func TestRecordsThatLookLikeRemarksStay(t *testing.T) {
	t.Parallel()
	const fourShops = "4 | region text North | shops float-1 4.0 | staff float-1 31.0"
	checkExamples(t, []example{
		{"colours.csv", "colour,n\n#ff0000,1\n#00ff00,2\n#0000ff,\n", "3 | colour text #ff0000 | n float-1 1.0", ""},
		{"ranks.csv", "#,name\n1,Ann\n2,Bo\n", "2 | # integer 1 | name text Ann", ""},
		{"tags.csv", "#tag,n\n#go,1\n#c,2\nnone,3\n", "3 | #tag text #go | n integer 1", ""},
		{"numpy.csv", "# made by hand\n# x,y\n1,2\n3,4\n", "2 | # x integer 1 | y integer 2", "above the table: row 1"},
		{"counts.csv", "what,n\n# of shops,4\n# of staff,31\nNotes sold,2\n", "3 | what text # of shops | n integer 4", ""},
		{"after-comment.csv", shops + "# new\nWest,,\n", fourShops, "row 5"},
		{"after-gap.csv", swap(shops, "East", "\nEast"), wantShops, ""},
		{"long-name.csv", shops + "Democratic Republic of the Congo,,\n", fourShops, "Ambiguous: rows that may be remarks are kept as data: 5."},
		{"switched-off.csv", swap(shops, "South", "#South"), wantShops, "Ambiguous: rows that may be remarks are kept as data: 3."},
		{"sum.csv", shops + "Europe,15,120\n", "4 | region text North | shops integer 4 | staff integer 31", "Ambiguous: rows that may be totals are kept as data: 5."},
		{"pending.csv", shops + "West,pending,\n", "4 | region text North | shops text 4 | staff float-1 31.0", "Ambiguous: rows that may be remarks are kept as data: 5."},
	})
}

func TestALoneRowOfValuesIsData(t *testing.T) {
	t.Parallel()
	const doubt = "Ambiguous: row 1 holds values"
	checkExamples(t, []example{
		{"numbers.csv", "17,4.5\n", "1 | column_1 integer 17 | column_2 float 4.5", doubt},
		{"mixed.csv", "Ann;2024-01-31", "1 | column_1 text Ann | column_2 date 2024-01-31", doubt},
		{"one.csv", "17\n", "1 | column_1 integer 17", doubt},
		{"remark.csv", "17,4.5\n# that is all, for now\n", "1 | column_1 integer 17 | column_2 float 4.5", doubt},
		{"years.csv", "land,2023,2024\n", "0 | land empty | 2023 empty | 2024 empty", "Ambiguous: row 1 is taken as the header"},
	})
}
