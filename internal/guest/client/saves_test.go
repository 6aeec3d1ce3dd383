package client

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// countedParts counts the parts that arrive whole, and the names that are asked for.
type countedParts struct{ count int }

func (p *countedParts) Add(content io.Reader) (string, error) {
	if _, err := io.Copy(io.Discard, content); err != nil {
		return "", err
	}
	p.count++
	return strings.Repeat("a", nameLength), nil
}

func (p *countedParts) Keep(string) error { p.count++; return nil }

func (p *countedParts) Open(string) (*os.File, error) { p.count++; return os.Open(os.DevNull) }

func sayParts(t *testing.T, lines, reply string) *Instance {
	instance, guest := scripted(t)
	instance.conn.protocol = wire.Protocol
	go func() { // it does not hang up, as the host may have an answer to send
		<-guest.heard
		guest.say(framed(wire.Data, 1, lines), framed(wire.Done, 1, reply))
	}()
	return instance
}

func TestAMalformedSaveIsRefused(t *testing.T) {
	for lines, want := range map[string]string{
		"add 67108865\n":                 "over the limit",
		"manifest 9999999999\n":          "over the limit",
		"add -1\n":                       "malformed",
		"add 5\nabc":                     "unexpected EOF",
		"keep ../record\n":               "malformed",
		"open a\n":                       "malformed",
		"manifest 1\nxadd 1\nx":          "malformed",
		"no manifest":                    "malformed",
		strings.Repeat("x", 5000) + "\n": "malformed",
	} {
		var parts countedParts
		if _, err := sayParts(t, lines, "{}").Save(t.Context(), &parts); err == nil || !strings.Contains(err.Error(), want) || parts.count > 0 {
			t.Errorf("%.30q gave %v and %d parts, want %q", lines, err, parts.count, want)
		}
	}
}

func TestWhatASaveNamesIsBounded(t *testing.T) {
	reply := `{"missing":["\u001b[2J` + strings.Repeat("x", 9999) + `"` + strings.Repeat(`,"a"`, 5000) + `]}`
	var parts countedParts
	saved, err := sayParts(t, "keep "+strings.Repeat("b", nameLength)+"\n", reply).exchangeParts(t.Context(), wire.Save{}, nil,
		func(_ *partStream, _, name string) error { return parts.Keep(name) })
	if err != nil || parts.count != 1 || len(saved.Missing) != maxNames || len(saved.Missing[0]) > 1100 || strings.Contains(saved.Missing[0], "\x1b") {
		t.Errorf("got %d names and %v", len(saved.Missing), err)
	}
}

func TestARestoreOpensOnlyParts(t *testing.T) {
	var parts countedParts
	if _, err := sayParts(t, "open ../record\n", "{}").Restore(t.Context(), cellar.Saved{}, &parts); err == nil || parts.count > 0 {
		t.Errorf("got %v and %d parts", err, parts.count)
	}
}

type generousParts struct{ cellar.PartWriter }

func (generousParts) Share(string) bool { return true }

func TestOnlyTheTemplatesPartsAreShared(t *testing.T) {
	parts := TemplateParts{generousParts{}, []string{"template's"}}
	if !parts.share("template's") || parts.share("a sibling's") {
		t.Error("a guest must get its template's parts by name, and no others")
	}
}

// namedParts fails the test at a name that could be a path.
type namedParts struct {
	countedParts
	t *testing.T
}

var partName = regexp.MustCompile(`^[0-9a-f]{64}$`)

func (p *namedParts) Keep(name string) error {
	if !partName.MatchString(name) {
		p.t.Errorf("the store was asked for %q", name)
	}
	return nil
}

func (p *namedParts) Open(name string) (*os.File, error) {
	_ = p.Keep(name)
	return p.countedParts.Open(name)
}

// FuzzSaves answers a save and a restore with any lines.
func FuzzSaves(f *testing.F) {
	name := strings.Repeat("b", nameLength)
	f.Add("add 3\nabckeep "+name+"\nmanifest 2\n{}", `{"missing":["\u001b[2J"],"commands":["a"]}`)
	f.Add("open "+name+"\nopen a/../"+name[5:]+"\n", "{}")
	f.Add("keep a/../"+name[5:]+"\n", "{}")
	f.Add("add 9\nabc", `{"errno":"ENOSPC","error":"\u001b[2J"}`)
	f.Fuzz(func(t *testing.T, lines, reply string) {
		parts := &namedParts{t: t}
		saved, err := sayParts(t, lines, reply).Save(t.Context(), parts)
		if err == nil && (len(saved.Manifest) == 0 || !strings.Contains(lines, string(saved.Manifest))) {
			t.Errorf("the manifest is %q", saved.Manifest)
		}
		missing, failure := sayParts(t, lines, reply).Restore(t.Context(), cellar.Saved{}, parts)
		if shown := fmt.Sprint(saved.Missing, saved.Commands, err, missing, failure); strings.ContainsAny(shown, "\x1b\r") {
			t.Errorf("a control character is in %q", shown)
		}
	})
}
