package client

import (
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

func TestATranscriptRefusesAReportThatIsTooCrowded(t *testing.T) {
	for files, want := range map[int]cellar.Status{1: cellar.StatusOK, 2 * maxChangedFiles: cellar.StatusCrashed} {
		transcript := Transcript{Output: func(cellar.Output) {}}
		if err := transcript.Add(wire.Frame{Kind: wire.Done, Call: 0, Payload: []byte(`{"files":[` + strings.Repeat("{},", files) + `{}]}`)}.Encode()); err != nil {
			t.Fatal(err)
		}
		if result, err := transcript.Result(t.Context()); err != nil || result.Status != want {
			t.Errorf("%d files gave %+v, %v", files, result, err)
		}
	}
}

func TestATranscriptKeepsNoDataOfAnExecution(t *testing.T) {
	transcript := Transcript{Output: func(cellar.Output) {}}
	if err := transcript.Add(wire.Frame{Kind: wire.Data, Call: 0, Payload: []byte("forged")}.Encode()); err != nil || transcript.Data.Len() > 0 {
		t.Errorf("got %v, and kept %d bytes", err, transcript.Data.Len())
	}
}
