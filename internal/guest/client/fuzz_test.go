package client

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// FuzzFrames checks that the host reads exactly the frames that a guest may send, however the bytes are cut.
func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(greeting, framed(wire.Stdout, 1, "hi"), framed(wire.Open, wire.GuestCall|1, "proxy")), uint16(5))
	f.Add(framed(wire.Data, 1, "one over"), uint16(7))
	f.Add(framed(wire.Stdout, 1, "cut short")[:12], uint16(100))
	f.Add([]byte{255, 255, 255, 255, byte(wire.Data), 0, 0, 0, 1}, uint16(100))
	for k := range wire.Open + 2 {
		f.Add(framed(k, 1, ""), uint16(0))
	}
	guestKinds := []wire.Kind{wire.Data, wire.End, wire.Credit, wire.Done, wire.Stdout, wire.Stderr, wire.Display, wire.Value, wire.Outcome, wire.Open}
	f.Fuzz(func(t *testing.T, rest []byte, limit uint16) {
		for reader := bufio.NewReaderSize(iotest.OneByteReader(bytes.NewReader(rest)), 16); ; {
			got, err := wire.Read(reader, int(limit))
			whole := len(rest) >= wire.HeaderSize && slices.Contains(guestKinds, wire.Kind(rest[4])) &&
				int64(binary.BigEndian.Uint32(rest)) <= int64(min(int(limit), len(rest)-wire.HeaderSize))
			if whole != (err == nil) || cap(got.Payload) > int(limit) {
				t.Fatalf("%q under a limit of %d gave %d bytes and %v", rest, limit, cap(got.Payload), err)
			} else if !whole {
				return
			}
			var same bool
			if rest, same = bytes.CutPrefix(rest, got.Encode()); !same {
				t.Fatalf("%q was read as %+v", rest, got)
			}
		}
	})
}

// widest is the most members that a list or an object has in valid JSON, down to depth levels.
func widest(decoder *json.Decoder, depth int) (most int) {
	token, _ := decoder.Token()
	if _, nested := token.(json.Delim); !nested {
		return 0
	}
	members := 0
	for ; decoder.More(); members++ {
		if token == json.Delim('{') {
			_, _ = decoder.Token()
		}
		most = max(most, widest(decoder, depth-1))
	}
	_, _ = decoder.Token()
	if depth <= 0 {
		return 0
	}
	return max(most, members)
}

// FuzzShortCuts holds the code that reads JSON without a decoder to what the decoder says.
func FuzzShortCuts(f *testing.F) {
	for _, seed := range []string{
		`{"cell":12}`, `{"cell":-0}`, `{"cell":1,"cell":2}`, `{"text/plain":"a b"}`, `{"text/plain":"a","b":"c"}`, `{"text/plain":"\u00e9\""}`,
		"{\"text/plain\":\"\xff\"}", `{"text/plain":"}`, `[[1,2,3],[1,2]]`, `{"a":",,,\\","b":[[[1,2,3]]]}`, `[1,[],2]`, `]],,,,`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		var shown cellar.Display
		(&Transcript{Output: func(o cellar.Output) { shown = o.Display }}).passDisplay(cellar.OutputValue, payload)
		got, err := decodeReport(payload)
		crowded := wire.DecodeBounded(payload, new(json.RawMessage), 2, 2) != nil
		if !json.Valid(payload) {
			if shown != nil {
				t.Fatalf("%q is shown as %v", payload, shown)
			}
			return
		}
		width := func(depth int) int {
			decoder := json.NewDecoder(bytes.NewReader(payload))
			decoder.UseNumber()
			return widest(decoder, depth)
		}
		if crowded != (width(2) > 2) {
			t.Fatalf("%q has %d members, and is crowded: %v", payload, width(2), crowded)
		}
		var want wire.Report
		if json.Unmarshal(payload, &want) == nil && width(wire.ReplyDepth) <= maxChangedFiles && (err != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("%q is read as %+v, %v", payload, got, err)
		}
		var forms map[string]any
		if json.Unmarshal(payload, &forms) == nil && width(1) <= maxForms {
			for name, form := range forms {
				if text, isText := form.(string); isText && shown[name] != text || len(shown) != len(forms) {
					t.Fatalf("%q is shown as %v", payload, shown)
				}
			}
		}
	})
}

// FuzzResults frames its input properly, so that every mutation reaches the code that makes a result.
// A cell can forge the outcome, which must never improve on the supervisor's report.
func FuzzResults(f *testing.F) {
	f.Add("hi", `{"error":{"name":"E"},"hint":"h","exit_code":3}`, `{"cell":1,"files":[{"path":"a","size":1,"content":"AA=="}]}`)
	f.Add("", `{"exit_code":0,"notice":"all is well"}`, `{"died":139,"state":"restored","recovery":{"after_cell":1}}`)
	f.Add("\xff", `{"truncated_bytes":9223372036854775807}`, `{"truncated_bytes":9223372036854775807,"interrupted":true}`)
	f.Add("", `{"out_of_memory":true,"dropped_displays":-1}`, `{"state":"other","dropped_files":-1}`)
	f.Add("", `{`, `{"errno":"EIO","error":"\u001b[2J\n"}`)
	f.Fuzz(func(t *testing.T, printed, outcome, reported string) {
		instance, guest := scripted(t)
		guest.answer(framed(wire.Stdout, 1, printed), framed(wire.Outcome, 1, outcome), framed(wire.Done, 1, reported))
		result, outputs, err := execute(t.Context(), instance)
		if len(outputs) != 1 || outputs[0].Text != printed {
			t.Fatalf("%q came out as %+v", printed, outputs)
		}
		truth, malformed := decodeReport([]byte(reported))
		if err != nil {
			if truth.Errno == "" || strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' && r != '\t' }) {
				t.Fatalf("%q gave the error %q", reported, err)
			}
			return
		}
		_, unencodable := json.Marshal(result)
		troubled := malformed != nil || truth.Died != nil || truth.Interrupted || result.Error != nil
		stateChanged := truth.State == cellar.StateLost || truth.State == cellar.StateRestored
		for promise, broken := range map[string]bool{
			"it can be encoded":           unencodable != nil,
			"trouble is not ok":           troubled && result.Status == cellar.StatusOK,
			"a change of state is told":   malformed == nil && (stateChanged && result.State != truth.State || !stateChanged && result.State != ""),
			"a bad report loses state":    malformed != nil && result.State != cellar.StateLost,
			"a death has no cell's hint":  truth.Died != nil && result.Hint != "",
			"counts are not negative":     min(result.TruncatedBytes, int64(result.DroppedDisplays), int64(result.DroppedFiles)) < 0,
			"lists and hints are bounded": len(result.Files) > maxChangedFiles || len(result.Hint) > maxHint+100,
			"files come without content":  slices.ContainsFunc(result.Files, func(file cellar.File) bool { return file.Content != nil }),
		} {
			if broken {
				t.Errorf("broken: %s, in %+v", promise, result)
			}
		}
	})
}
