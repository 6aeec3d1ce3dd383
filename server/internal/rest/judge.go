package rest

import (
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/jsonstream"
)

func judge(x *exchange, limit int64) error {
	var request api.JudgeRequest
	if err := x.decode(&request, limit); err != nil {
		return err
	}
	if request.Code == "" && request.Cases == nil {
		return missing("code", "print(1)")
	}
	submission := request.Library()
	var err error
	if submission.Spec, err = x.spec(&request.Sandbox); err != nil {
		return err
	}
	judgement, err := x.Judge(submission)
	if err != nil {
		return err
	}
	x.Writer.Header().Set("Content-Type", "application/json")
	return jsonstream.Write(x.Writer, "", judgementJSON(judgement), "\n")
}

// judgementJSON sets the cases apart, so that only one at a time is encoded in memory.
func judgementJSON(judgement *cellar.Judgement) jsonstream.Object {
	cases := make([]any, len(judgement.Cases))
	for i := range cases {
		cases[i] = &judgement.Cases[i]
	}
	small := struct {
		*cellar.Judgement
		Cases []any `json:"cases,omitempty"` // which hides the judgement's own
	}{Judgement: judgement}
	return jsonstream.Object{Small: small, Large: map[string]any{"cases": cases}}
}
