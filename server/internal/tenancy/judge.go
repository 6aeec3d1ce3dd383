package tenancy

import (
	"cmp"
	"context"
	"time"

	"github.com/cellar/cellar"
)

// Judge is [cellar.Manager.Judge] within the operator's limits: a cell's for a case, and a command's for the rest.
func (t *Tenant) Judge(ctx context.Context, submission cellar.Submission) (*cellar.Judgement, error) {
	most := &t.Ceiling
	if submission.CPUTime == 0 && most.Timeout > 0 {
		submission.CPUTime = min(most.Timeout, 10*time.Second)
	}
	if submission.CompileTime == 0 && most.ShellTimeout > 0 {
		submission.CompileTime = min(most.ShellTimeout, time.Minute)
	}
	err := cmp.Or(t.CheckTimeout(submission.CPUTime, false), t.CheckTimeout(submission.WallTime, true), t.CheckTimeout(submission.CompileTime, true))
	if err != nil {
		return nil, err
	}
	return t.Manager.Judge(ctx, submission)
}
