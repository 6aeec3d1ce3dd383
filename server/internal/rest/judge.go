package rest

import (
	"net/http"

	"github.com/cellar/cellar/internal/api"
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
	judgement, err := x.Tenant.Judge(x.Ctx, submission)
	if err != nil {
		return err
	}
	return x.Reply(http.StatusOK, judgement)
}
