package profile

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	header = "name,zip,day,amount\n"
	body   = "Zoë,01234,2024-01-31,1234.5\nBo,90210,2024-02-03,\nAnn,00501,2024-03-04,-5.25\n"
	orders = header + body
	want   = "3 | name text Zoë | zip text 01234 | day date 2024-01-31 | amount float-1 1234.5"
)

func swap(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }

func wide(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func days(first, second, third string) string {
	return swap(orders, "2024-01-31", first, "2024-02-03", second, "2024-03-04", third)
}

func TestOneTableSavedInManyWaysHasOneProfile(t *testing.T) {
	t.Parallel()
	german := swap(orders, ",", ";", ".", ",")
	checkExamples(t, []example{
		{"plain.csv", orders, want, `leading zeros`},
		{"negative.csv", "a,b\n-99999999999999999999,1\n2,2\n", "2 | a text -99999999999999999999 | b integer 1", `many digits`},
		{"~it's \"odd\": $(name)\n.csv", orders, want, ""},
		{"semicolons.csv", german, want, ""},
		{"tabs.tsv", swap(orders, ",", "\t"), want, ""},
		{"bars.txt", swap(orders, ",", "|"), want, ""},
		{"spaced.csv", swap(orders, ",", ", "), want, ""},
		{"sep.csv", "sep=;\r\n" + swap(german, "\n", "\r\n"), want, ""},
		{"cr.csv", swap("Orders\n\n"+orders, "\n", "\r"), want, ""},
		{"bom.csv", "\ufeff" + orders, want, ""},
		{"utf16.csv", wide("\ufeff"+swap(orders, ",", "\t"), binary.LittleEndian), want, ""},
		{"utf16-no-bom.csv", wide(orders, binary.BigEndian), want, ""},
		{"cp1252.csv", swap(orders, "ë", "\xeb"), want, "Ambiguous: the file is not UTF-8"},
		{"thousands.csv", swap(orders, "1234.5", `"1,234.5"`), want, ""},
		{"thousands-dot.csv", swap(german, "1234,5", "1.234,5"), want, ""},
		{"thousands-nbsp.csv", swap(german, "1234,5", "1\u00a0234,5") + "\nSource: the shop\n", want, ""},
		{"thousands-swiss.csv", swap(orders, "1234.5", "1'234.5"), want, ""},
		{"titles.csv", "Orders, 2024\nMade:,2024-04-01\n\n" + orders, want, `above the table: row 1 "Orders 2024"`},
		{"padded-titles.csv", "Orders;;;\n;;;\n" + german, want, "above the table"},
		{"groups.csv", "Who,,What,\n" + orders, want, "above the table"},
		{"units.csv", header + ",,,EUR\n" + body, want, `Ambiguous: row 2 ("EUR") may give units`},
		{"empty-rows.csv", "\n" + swap(orders, "Bo", ",,,\n\nBo") + ",,,\n,,,\n", want, "Empty rows left out: 4."},
		{"empty-columns.csv", "," + strings.TrimSuffix(swap(orders, "\n", ",\n,"), ","), want, "no name left out: 1, 6."},
		{"trailing-commas.csv", header + swap(body, "\n", ",\n"), want, ""},
		{"footer.csv", orders + "Total,,,1229.25\n\nSource: the shop\n", want, `below the table: row 5 "Total 1229.25"`},
		{"total-inside.csv", orders + ",Total,,1229.25\n", want, "below the table"},
		{"repeated-header.csv", swap(orders, "Ann", header+"Ann"), want, "repeats of the header: row 4"},
		{"padded-header.csv", " name ,zip ,day,\"amount\n\"\n" + body, want, "padded headers"},
		{"quoted-newline.csv", swap(orders, "Bo", "\"Bo,\n\n\"\"B\"\"\"") + "Total,,,1\n", want, ""},
		{"backslashes.csv", swap(orders, "Bo", `"Bo \"B\", Jr"`), want, ""},
		{"single-quotes.csv", swap(orders, "Bo", "'Bo, Jr'", "Ann", "'Ann'"), want, ""},
		{"null-dash.csv", swap(orders, ",\n", ",-\n"), want, `Counted as nulls: "-"`},
		{"null-error.csv", swap(orders, ",\n", ",#DIV/0!\n"), want, "Counted as nulls"},
		{"day-first.csv", days("31/01/2024", "03/02/2024", "04/03/2024"), want, ""},
		{"month-first.csv", days("1/31/2024", "2/3/2024", "3/4/2024"), want, ""},
		{"month-names.csv", days("31 Jan 2024", "3 Feb 2024", "4 Mar 2024"), want, ""},
		{"dots.csv", swap(days("31.01.2024", "03.02.2024", "04.03.2024"), ",", ";", "1234.5", "1.234,5", "5.25", "5,25"), want, ""},
	})
}

func TestDoubtsAreStated(t *testing.T) {
	t.Parallel()
	checkExamples(t, []example{
		{"dates.csv", "id,day\n1,01/02/2024\n2,03/04/2024\n", "2 | id integer 1 | day text 01/02/2024", `Ambiguous: "01/02/2024" in "day" may have the day or the month first`},
		{"two-dates.csv", "a,b\n01/02/2024,31/01/2024\n", "1 | a date 2024-02-01 | b date 2024-01-31", `Ambiguous: "01/02/2024" in "a" is read as "%d/%m/%Y"`},
		{"years.csv", "a,b\n1,31/01/24\n", "1 | a integer 1 | b date 2024-01-31", `Ambiguous: "31/01/24" in "b" is read as "%d/%m/%y"`},
		{"dot.csv", "a;b\nx;1.234\ny;12.000\n", "2 | a text x | b integer 1234", `Ambiguous: "1.234" in "b" is read as 1234, but may mean 1.234`},
		{"comma.csv", "a,b\nx,\"1,234\"\n", "1 | a text x | b integer 1234", `Ambiguous: "1,234" in "b" is read as 1234, but may mean 1.234`},
		{"settled.csv", "a;b\n0.5;1.234\n", "1 | a float 0.5 | b float 1.234", ""},
		{"no-header.csv", "Ann,1.5\nBo,2.5\n", "2 | column_1 text Ann | column_2 float 1.5", "Ambiguous: row 1 holds values"},
		{"words.csv", "name,team\nAnn,red\n", "1 | name text Ann | team text red", "Ambiguous: row 1 is taken as the header"},
		{"year-header.csv", "land,2023,2024\nPeru,1,2\n", "1 | land text Peru | 2023 integer 1 | 2024 integer 2", "Ambiguous: row 1 is taken as the header"},
		{"namibia.csv", "code,n\nNA,1\nDE,2\n", "2 | code text-1 DE | n integer 1", `Ambiguous: "NA" in "code" counts as null`},
		{"long-row.csv", "a,b\n1,x\n2,y,z\n", "2 | a integer 1 | b text x | column_3 text-1 z", "Ambiguous: rows with more fields than row 1: 3."},
		{"short-row.csv", "a,b\n1\n2,y\n", "2 | a integer 1 | b text-1 y", "Ambiguous: rows with too few fields, filled up with nulls: 2."},
		{"stray-quote.csv", "a,b\n1,\"x\n2,\"y\"\n", "1 | a integer 1 | b text x\n2,y\"", "Ambiguous: row 2 has a stray quote"},
		{"subtotal.csv", "a,b\nx,1\nSubtotal,1\ny,2\n", "3 | a text x | b integer 1", "Ambiguous: rows that may be totals are kept as data: 3."},
		{"total-last.csv", "n,what\n1,x\n1,Total\n", "2 | n integer 1 | what text x", "Ambiguous: rows that may be totals are kept as data: 3."},
		{"one-column.csv", "price\n1,5\n2,25\n", "2 | price float 1.5", "Ambiguous: only some rows hold a separator"},
	})
}

func TestColumnsKeepWhatTheyHold(t *testing.T) {
	t.Parallel()
	checkExamples(t, []example{
		{"duplicates.csv", ",a,a,a_2\n1,2,3,4\n", "1 | column_1 integer 1 | a integer 2 | a_3 integer 3 | a_2 integer 4", "repeated"},
		{"header-only.csv", "a,b\n", "0 | a empty | b empty", ""},
		{"booleans.csv", "a,b\nTRUE,true\nFALSE,\n", "2 | a boolean true | b boolean-1 true", ""},
		{"ids.csv", "n,id,phone\n1,9007199254740993,+4915112345678\n2,,+4915112345679\n", "2 | n integer 1 | id text-1 9007199254740993 | phone text +4915112345678", "Kept as text"},
		{"dirty.csv", "a,b\n1,1\n2,about 2\n3,3\n", "3 | a integer 1 | b text 1", `"b" is text because it holds "about 2"`},
		{"money.csv", "a,b\n1,$5.00\n2,(3.00)\n", "2 | a integer 1 | b text $5.00", "remove their symbols"},
		{"versions.csv", "v;n\n1.2.3;1.000,5\n1.10.0;2\n", "2 | v text 1.2.3 | n float 1000.5", ""},
		{"addresses.csv", "ip;n\n192.168.100.200;1.000,5\n10.100.100.100;2\n", "2 | ip text 192.168.100.200 | n float 1000.5", "Kept as text"},
		{"times.csv", "a,b\n2024-01-31T10:00:00Z,1/31/2024 2:05 PM\n", "1 | a datetime 2024-01-31T10:00:00Z | b datetime 2024-01-31 14:05:00", ""},
		{"bad-date.csv", "a,b\n1,2024-02-30\n", "1 | a integer 1 | b text 2024-02-30", "Dates stay text"},
		{"total-after.csv", "n,a,b\n1,x,p\n2,y,q\n3,,Total\n", "2 | n integer 1 | a text x | b text p", "below the table"},
		{"sparse-end.csv", "a,b,c\nx,1,2\ny,3,4\nz,,\n", "3 | a text x | b float-1 1.0 | c float-1 2.0", ""},
		{"tags.csv", "id,tags\n1,a;b\n2,c;d\n", "2 | id integer 1 | tags text a;b", ""},
		{"many-gaps.csv", "a,b\n" + strings.Repeat("x,1\n,\n", 202), "403 | a text-201 x | b float-201 1.0", "201 empty rows are counted"},
	})
}

func TestRandomMixesOfHabits(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 7))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	var examples []example
	for i := range 25 {
		text := days("2024-01-31", "2024-02-03", "2024-03-04")
		if mark := pick("", "/", "-"); mark != "" {
			text = swap(days("31_01_2024", "03_02_2024", "04_03_2024"), "_", mark)
		}
		text = swap(text, ",\n", ","+pick("", "NA", "n.a.", "?", " ")+"\n", "Bo", pick("", "\n", ",,,\n")+pick("Bo", "\"B\no\""))
		text = pick("", "Orders\n", "Orders,,,\n,,,\n", "\n\n") + text + pick("", "\n", ",,,\n", "Total,,,7\n", "\n3 rows selected\n")
		text = swap(text, ",", pick(";", "\t", "|"), "\n", pick("\n", "\r\n"))
		if mark := pick("", ".", " ", "\u202f"); mark != "" {
			text = swap(text, "1234.5", "1"+mark+"234,5", "5.25", "5,25")
		}
		if text = pick("", "\ufeff") + text; random.IntN(3) == 0 {
			text = wide(text, binary.LittleEndian)
		}
		examples = append(examples, example{fmt.Sprint(i, ".csv"), text, want, ""})
	}
	checkExamples(t, examples)
}
