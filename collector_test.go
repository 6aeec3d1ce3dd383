package cellar_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/text/terminal"
)

func TestAListenerHearsAllThatTheResultCuts(t *testing.T) {
	r := newRig(t, withLimits(cellar.Limits{Output: 200}))
	printed := "first " + strings.Repeat("語", 500) + " last"
	r.fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		for i := range len(printed) {
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: printed[i : i+1]})
		}
		return cellar.Result{Stderr: "short\xe8", Text: printed, Error: &cellar.Exception{Message: printed, Traceback: printed}}, nil
	})
	heard := map[cellar.OutputKind]string{}
	result := r.run("key", "", cellar.WithOutput(func(output cellar.Output) {
		wantEqual(t, "a piece's validity", utf8.ValidString(output.Text), true)
		heard[output.Kind] += output.Text + output.Display.Text("text/plain")
	}))
	wantEqual(t, "stdout as heard", heard[cellar.OutputStdout], printed)
	wantEqual(t, "the value as heard", heard[cellar.OutputValue], printed)
	wantEqual(t, "stderr", result.Stderr, "short\ufffd")
	for _, kept := range []string{result.Stdout, result.Text, result.Error.Message, result.Error.Traceback} {
		wantParts(t, kept, "first 語", fmt.Sprint(result.TruncatedBytes/2, " bytes cut"), "語 last")
		wantEqual(t, "valid and within the limit", utf8.ValidString(kept) && len(kept) <= 200, true)
	}
}

func TestDisplaysAreBounded(t *testing.T) {
	r := newRig(t, withLimits(cellar.Limits{Displays: 100}))
	large := strings.Repeat("x", 100)
	result := r.answer(cellar.Result{Displays: []cellar.Display{{"a": "1"}, {"a": large}, {"a": []any{large}}, {"a": "2"}}})
	wantEqual(t, "the displays", fmt.Sprint(result.Displays, result.DroppedDisplays), "[map[a:1] map[a:2]] 2")
	wantParts(t, result.Hint, "2 displays", "100 B")
	wantEqual(t, "empty displays dropped", r.answer(cellar.Result{Displays: make([]cellar.Display, 10_001)}).DroppedDisplays, 1)
}

func TestTheValueIsTheLastDisplayThatMatchesIt(t *testing.T) {
	var kinds []cellar.OutputKind
	newRig(t, cellar.Config{}).answer(cellar.Result{Text: "1", Displays: []cellar.Display{{"text/plain": "1"}, {"text/plain": "1"}}},
		cellar.WithOutput(func(output cellar.Output) { kinds = append(kinds, output.Kind) }))
	wantEqual(t, "the kinds", fmt.Sprint(kinds), "[display value]")
}

func TestResultJSON(t *testing.T) {
	encoded, err := json.Marshal(cellar.Result{
		Status: cellar.StatusError, State: cellar.StateKept, Stdout: "o", Stderr: "e", TruncatedBytes: 1, Text: "t",
		Displays: []cellar.Display{{"text/plain": "t"}}, Error: &cellar.Exception{Name: "E"}, ExitCode: new(0), Hint: "h", DurationMS: 0.2,
		Files: []cellar.File{{Path: "a", MIMEType: "text/csv"}, {Path: "b", Content: []byte{}}},
	})
	must(t, err)
	wantEqual(t, "the JSON", string(encoded), `{"status":"error","state":"kept","stdout":"o","stderr":"e","truncated_bytes":1,"text":"t",`+
		`"displays":[{"text/plain":"t"}],"files":[{"path":"a","size":0,"mime_type":"text/csv"},{"path":"b","size":0,"content":""}],`+
		`"error":{"name":"E","message":"","traceback":""},"exit_code":0,"hint":"h","duration_ms":0.2}`)
}

func TestDisplayForms(t *testing.T) {
	display := cellar.Display{"image/png": "aGk=", "image/gif": "not base64", "application/json": 1}
	wantEqual(t, "the image", string(display.Bytes("image/png")), "hi")
	wantEqual(t, "bad and absent forms", display.Bytes("image/gif") == nil && display.Bytes("x") == nil && display.Text("application/json") == "", true)
}

func TestDisplaysKeepTheirPlacesInTheOutput(t *testing.T) {
	fake := &cellartest.Fake{}
	shown := cellar.Display{"text/plain": "1"}
	fake.Handle("live", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		for _, text := range []string{"a", strings.Repeat("é", 500), strings.Repeat("é", 500) + "y"} {
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: text})
			call.Output(cellar.Output{Kind: cellar.OutputDisplay, Display: shown})
		}
		return cellar.Result{Stdout: "z"}, nil
	})
	fake.On("whole", cellar.Result{Stdout: "ab", Displays: []cellar.Display{shown, shown, shown}, DisplayOffsets: []int{1, -5, 99}})
	fake.On("last", cellar.Result{Stdout: "ab", Displays: []cellar.Display{shown}})
	manager := cellar.NewManager(fake, cellar.Config{Spec: cellar.Spec{Limits: cellar.Limits{Output: 1024}}})
	defer func() { _ = manager.Close() }()
	run := func(code string) *cellar.Result {
		result, err := manager.RunOnce(t.Context(), cellar.Job{Code: code})
		must(t, err)
		return result
	}
	live := run("live")
	if want := []int{1, strings.Index(live.Stdout, "...]\n") + 5, len(live.Stdout) - 1}; !slices.Equal(live.DisplayOffsets, want) {
		t.Errorf("in output that was cut, got %v, want %v", live.DisplayOffsets, want)
	}
	if whole, last := run("whole"), run("last"); whole.Stdout != "ab" || !slices.Equal(whole.DisplayOffsets, []int{1, 1, 2}) || last.DisplayOffsets != nil {
		t.Errorf("got %+v and %+v", whole, last)
	}
}

func TestAProgressBarDoesNotPushOutTheOtherLines(t *testing.T) {
	r := newRig(t, withLimits(cellar.Limits{Output: 1024}))
	r.fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		for epoch := range 5 {
			for step := range 300 {
				call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: fmt.Sprintf("\repoch %d step %d", epoch, step)})
			}
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "\n"})
			if epoch == 1 {
				call.Output(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"text/plain": "chart"}})
			}
		}
		return cellar.Result{}, nil
	})
	result := r.run("key", "")
	const before = "epoch 0 step 299\nepoch 1 step 299\n"
	wantEqual(t, "what a terminal shows", terminal.Render(result.Stdout), before+"epoch 2 step 299\nepoch 3 step 299\nepoch 4 step 299\n")
	wantEqual(t, "the text before the display", result.Stdout[:result.DisplayOffsets[0]], before)
	wantEqual(t, "the bytes kept and dropped", int64(len(result.Stdout))+result.TruncatedBytes, 5*(300*14+10+2*90+3*200+1))
}
