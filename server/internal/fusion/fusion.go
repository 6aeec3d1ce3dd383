// Package fusion answers SandboxFusion's /run_code, which verl and other trainers call. docs/grading.md is its manual.
package fusion

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const defaultTimeout = 10 // seconds

type request struct {
	Code           *string           `json:"code"`
	Language       string            `json:"language"`
	Stdin          string            `json:"stdin"`
	CompileTimeout float64           `json:"compile_timeout"`
	RunTimeout     float64           `json:"run_timeout"`
	MemoryLimitMB  int32             `json:"memory_limit_MB"`
	Files          map[string][]byte `json:"files"`
	FetchFiles     []string          `json:"fetch_files"`
}

type response struct {
	Status          string            `json:"status"`
	Message         string            `json:"message"`
	CompileResult   *step             `json:"compile_result"`
	RunResult       *step             `json:"run_result"`
	ExecutorPodName *string           `json:"executor_pod_name"`
	Files           map[string][]byte `json:"files"`
}

type step struct {
	Status        string  `json:"status"`
	ExecutionTime float64 `json:"execution_time"`
	CPUTime       float64 `json:"cpu_time"`
	ReturnCode    *int    `json:"return_code"`
	Stdout        string  `json:"stdout"`
	Stderr        string  `json:"stderr"`
}

// Routes returns the one route, whose body may have limit bytes.
func Routes(limit int64) []*web.Route {
	return []*web.Route{{Pattern: "POST /run_code", Public: true, Handle: func(x *web.Exchange) error {
		if err := authenticate(x); err != nil {
			return err
		}
		body, err := x.ReadJSON(limit)
		if err != nil {
			return err
		}
		var asked request
		if err := json.Unmarshal(body, &asked); err != nil || asked.Code == nil {
			return api.Invalid.Errorf(`the body is malformed: write it like {"code": "print(1)", "language": "python"}, with files in base64`)
		}
		judgement, err := x.Judge(asked.submission(x))
		if err != nil && !errors.Is(err, cellar.ErrUnsupported) {
			return err
		} else if err != nil {
			return x.Reply(http.StatusOK, response{Status: "SandboxError", Message: err.Error(), Files: map[string][]byte{}})
		}
		return x.Reply(http.StatusOK, responseOf(judgement))
	}}}
}

// authenticate takes the token as a password, since these clients can be given nothing but a URL.
func authenticate(x *web.Exchange) error {
	_, token, basic := x.Request.BasicAuth()
	if !basic {
		token, _ = strings.CutPrefix(x.Request.Header.Get("Authorization"), "Bearer ")
	}
	tenant := x.Site.Directory.Lookup(token)
	if tenant == nil {
		return api.Unauthorized.Errorf("the request lacks one of this server's tokens: put it in the URL, as in http://user:TOKEN@host:8700/run_code")
	}
	return x.Enter(tenant)
}

func (r *request) submission(x *web.Exchange) cellar.Submission {
	s := cellar.Submission{Language: r.Language, Code: *r.Code, Cases: []cellar.Case{{Stdin: r.Stdin}}, Collect: r.FetchFiles}
	s.CPUTime, s.CompileTime = api.Duration(r.RunTimeout), api.Duration(r.CompileTimeout)
	if r.RunTimeout == 0 {
		s.CPUTime = min(api.Duration(defaultTimeout), cmp.Or(x.Tenant.Ceiling.Timeout, api.Duration(defaultTimeout)))
	}
	s.WallTime = s.CPUTime
	if r.MemoryLimitMB > 0 {
		s.Memory = min(int64(r.MemoryLimitMB)<<20, x.Tenant.Manager.Spec().Limits.Memory)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Files)) {
		if r.Files[name] != nil {
			s.Files = append(s.Files, cellar.File{Path: name, Content: r.Files[name]})
		}
	}
	return s
}

func responseOf(judgement *cellar.Judgement) response {
	ran := &judgement.Cases[0]
	answer := response{Status: "Failed", CompileResult: stepOf(judgement.Compile), RunResult: stepOf(ran), Files: map[string][]byte{}}
	switch judgement.Verdict {
	case cellar.VerdictAccepted:
		answer.Status = "Success"
	case cellar.VerdictCompileError:
		answer.RunResult = nil
	case cellar.VerdictJudgeError: // which trainers retry, and do not score
		return response{Status: "SandboxError", Message: ran.Error, Files: answer.Files}
	}
	for _, file := range ran.Files {
		answer.Files[file.Path] = file.Content
	}
	return answer
}

func stepOf(result *cellar.CaseResult) *step {
	if result == nil {
		return nil
	}
	s := &step{"Finished", result.DurationMS / 1000, result.CPUMS / 1000, result.ExitCode, result.Stdout, result.Stderr}
	switch result.Verdict {
	case cellar.VerdictTimeLimit:
		s.Status, s.ReturnCode = "TimeLimitExceeded", nil
	case cellar.VerdictMemoryLimit, cellar.VerdictOutputLimit: // it has no status for these, and a failure needs a code
		if s.Stderr += "\n" + string(result.Verdict) + " exceeded\n"; s.ReturnCode == nil || *s.ReturnCode == 0 {
			s.ReturnCode = new(137)
		}
	}
	return s
}
