package server

import (
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const fusionClient = `
import asyncio, base64, sys
from sandbox_fusion import RunCodeRequest, run_code, run_code_async
def run(code, language="python", **fields):
    return run_code(RunCodeRequest(code=code, language=language, **fields), endpoint=sys.argv[1], max_attempts=1)
def outcome(answer):
    return answer.status.value, answer.run_result.status.value, answer.run_result.return_code, answer.run_result.stdout

files = {"in/a": base64.b64encode(b"2").decode(), "none": None}
answer = run("print(int(input()) * int(open('in/a').read())); open('out', 'w').write('x')", stdin="21", files=files, fetch_files=["out", "no"])
assert outcome(answer) == ("Success", "Finished", 0, "42\n") and answer.files == {"out": "eA=="} and answer.compile_result is None, answer
assert outcome(answer := run("1 / 0")) == ("Failed", "Finished", 1, "") and "ZeroDivisionError" in answer.run_result.stderr, answer
assert outcome(answer := run("import time; time.sleep(60)", run_timeout=0.2)) == ("Failed", "TimeLimitExceeded", None, ""), answer
answer = asyncio.run(run_code_async(RunCodeRequest(code="echo hi", language="bash"), endpoint=sys.argv[1], max_attempts=1))
assert outcome(answer) == ("Success", "Finished", 0, "hi\n"), answer
`

func TestSandboxFusionsClientAndTheJudgeRoute(t *testing.T) {
	testenv.NeedNamespaces(t)
	env, err := pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t), Packages: []string{"sandbox-fusion==0.3.7"}})
	must(t, err)
	backend, err := native.New(t.Context(), native.Config{Environment: cellar.Environment{Python: testenv.Python(t), Preload: []string{}}})
	must(t, err)
	r := newRig(t, func(s *setup) { s.backend = backend })
	client := exec.Command(env.Executable, "-c", fusionClient, "http://any:ann-token@"+r.address)
	client.Env = append(os.Environ(), "PYTHONPATH="+env.SiteDirs[0], "no_proxy=*")
	if output, err := client.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}

	// This is the body that verl sends.
	const hog = `{"compile_timeout": 10, "run_timeout": 10, "code": "a = b'x' * (200 << 20)", "stdin": null, "memory_limit_MB": 64, "language": "python", "files": {}, "fetch_files": []}`
	r.do("POST /run_code", hog).is(http.StatusOK, `"status":"Failed"`, `"status":"Finished"`, `"return_code":137`)
	r.as("wrong").do("POST /run_code", hog).fails(http.StatusUnauthorized, api.Unauthorized)
	r.do("POST /v1/judge", `{"code": "print(input())", "cases": [{"stdin": "a", "expected": "a"}, {"stdin": "b", "expected": "a"}]}`).
		is(http.StatusOK, `"verdict":"wrong_answer","passed":1`)
	r.do("POST /v1/judge", `{"code": "1", "cpu_seconds": 3600}`).fails(http.StatusBadRequest, api.Invalid, "limit")
}
