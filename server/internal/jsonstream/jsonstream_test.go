package jsonstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cellar/cellar"
)

type writeFunc func([]byte) error

func (f writeFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func TestItMeansWhatPackageJSONWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []string{"a", "{", `"`, `\`, "\n", "\x00", "<", "é", "€", "😀", "\u2028", "\xff", "\x80", "\xe2\x82"}
	for _, size := range []int{0, 1, 2, 9, pieceSize - 1, pieceSize, pieceSize + 1, 3 * pieceSize, 3*pieceSize + 1, 3*pieceSize + 2} {
		var built strings.Builder
		for built.Len() < size {
			built.WriteString(alphabet[random.IntN(len(alphabet))])
		}
		text := built.String()[:size]
		raw := json.RawMessage("[1,\r\n\t\"" + strings.NewReplacer(`"`, "", `\`, "", "\n", "", "\x00", "").Replace(text) + "\"\n]")
		large := map[string]any{"list": []any{text, []byte(text), raw, nil, 1.5, []any{}}, "display": cellar.Display{text: "x"}}
		var written bytes.Buffer
		if err := Write(writeFunc(func(p []byte) error {
			if !utf8.Valid(p) || len(p) > 8*pieceSize {
				t.Errorf("a piece has %d bytes, or is not UTF-8", len(p))
			}
			written.Write(p)
			return nil
		}), "[", []any{Object{struct{ A string }{"{"}, large}, Object{struct{}{}, large}, Object{}}, "]"); err != nil {
			t.Fatal(err)
		}
		whole, _ := json.Marshal([][]any{{map[string]any{"A": "{", "list": large["list"], "display": large["display"]}, large, struct{}{}}})
		var got, want any
		if err := errors.Join(json.Unmarshal(written.Bytes(), &got), json.Unmarshal(whole, &want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("with %d bytes, got %.300q: %v", size, written.Bytes(), err)
		}
		if bytes.ContainsAny(written.Bytes(), "\r\n") {
			t.Fatal("it is not one line")
		}
	}
}

func TestAFailureEndsTheWriting(t *testing.T) {
	writes, broken := 0, errors.New("broken")
	w := writeFunc(func([]byte) error {
		writes++
		return broken
	})
	for _, bad := range []any{math.NaN(), json.RawMessage("{"), Object{Small: math.NaN()}} {
		if err := Write(w, "", []any{bad, "a"}, ""); err == nil || writes > 0 {
			t.Errorf("%v gave %v after %d writes", bad, err, writes)
		}
	}
	if err := Write(w, "", strings.Repeat("a", 9*pieceSize), ""); !errors.Is(err, broken) || writes != 1 {
		t.Errorf("got %v after %d writes", err, writes)
	}
}
