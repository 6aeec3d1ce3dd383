package cloudstandin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// What the stand-in for Databricks accepts.
const (
	Token        = "stand-in-token"
	ClientID     = "stand-in-client"
	ClientSecret = "stand-in-secret"
	Warehouse    = "0123456789abcdef"
	Workspace    = "7474650000000001"
	Account      = "stand-in-account"
	// Schema is the one in which functions may be created, quoted.
	Schema = "`main`.`tools`"
)

const (
	maxParameterSize = 1 << 20
	maxInlineSize    = 25 << 20
	namePattern      = "((?:`(?:[^`]|``)+`\\.){2}`(?:[^`]|``)+`)"
)

// pythonExec has the faults of the provided function: an exception loses the
// output, and a SyntaxError runs the source a second time, unescaped.
const pythonExec = `import contextlib, io
out, err = io.StringIO(), io.StringIO()
with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
    try:
        exec(code)
    except SyntaxError:
        exec(code.encode().decode("unicode_escape"))
return out.getvalue() + err.getvalue()`

// Databricks stands in for a workspace's SQL Statement Execution API.
type Databricks struct {
	Server
	// Unified makes it a host that serves several workspaces.
	Unified atomic.Bool

	state      sync.Mutex
	functions  map[string]string
	statements map[string]*statement
}

type statement struct {
	cancel context.CancelFunc
	state  string
	reply  object
}

// NewDatabricks starts a stand-in that has system.ai.python_exec.
func NewDatabricks(t *testing.T) *Databricks {
	t.Helper()
	d := &Databricks{functions: map[string]string{"`system`.`ai`.`python_exec`": pythonExec}, statements: map[string]*statement{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /oidc/", func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		if r.URL.Path != map[bool]string{false: "/oidc/v1/token", true: "/oidc/accounts/" + Account + "/v1/token"}[d.Unified.Load()] {
			http.NotFound(w, r)
			return
		}
		if id != ClientID || secret != ClientSecret || r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("scope") != "all-apis" {
			answer(w, http.StatusUnauthorized, object{"error": "invalid_client", "error_description": "Client authentication failed"})
			return
		}
		answer(w, http.StatusOK, object{"access_token": Token, "token_type": "Bearer", "expires_in": 3600})
	})
	for pattern, serve := range map[string]func(*http.Request) (int, object){
		"POST /api/2.0/sql/statements": d.submit, "GET /api/2.0/sql/statements/{id}": d.poll, "POST /api/2.0/sql/statements/{id}/cancel": d.poll,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			status, reply := http.StatusUnauthorized, object{"error_code": 401, "message": "Credential was not sent or was of an unsupported type."}
			if d.Unified.Load() && r.Header.Get("X-Databricks-Workspace-Id") != Workspace {
				status, reply = http.StatusBadRequest, object{"error_code": "BAD_REQUEST", "message": "The workspace ID is missing or unknown."}
			} else if r.Header.Get("Authorization") == "Bearer "+Token {
				status, reply = serve(r)
			}
			answer(w, status, reply)
		})
	}
	d.start(t, mux, nil)
	return d
}

// Define adds a function with a Python body. Its name is quoted.
func (d *Databricks) Define(name, body string) {
	d.state.Lock()
	defer d.state.Unlock()
	d.functions[name] = body
}

// States counts the statements in each state.
func (d *Databricks) States() map[string]int {
	d.state.Lock()
	defer d.state.Unlock()
	states := map[string]int{}
	for _, s := range d.statements {
		states[s.state]++
	}
	return states
}

func (d *Databricks) submit(r *http.Request) (int, object) {
	var body struct {
		Warehouse                      string `json:"warehouse_id"`
		WaitTimeout                    string `json:"wait_timeout"`
		Statement, Disposition, Format string
		Parameters                     []struct{ Name, Value, Type string }
	}
	err := decode(r, 16<<20, &body)
	size, parameters := 0, map[string]string{}
	for _, parameter := range body.Parameters {
		size += len(parameter.Name) + len(parameter.Value)
		parameters[parameter.Name] = parameter.Value
	}
	switch {
	case err != nil, !regexp.MustCompile(`^(0|[5-9]|[1-4]\d|50)s$`).MatchString(body.WaitTimeout), body.Disposition != "INLINE", body.Format != "JSON_ARRAY":
		return http.StatusBadRequest, object{"error_code": "INVALID_PARAMETER_VALUE", "message": fmt.Sprint("The request is malformed: ", err)}
	case size > maxParameterSize:
		return http.StatusBadRequest, object{"error_code": "INVALID_PARAMETER_VALUE", "message": "The parameters are too large."}
	case body.Warehouse != Warehouse:
		return http.StatusNotFound, object{"error_code": "NOT_FOUND", "message": "The warehouse " + body.Warehouse + " was not found."}
	}
	ctx, cancel := context.WithCancel(context.Background())
	id, s := rand.Text(), &statement{cancel: cancel, state: "RUNNING", reply: object{}}
	d.state.Lock()
	d.statements[id] = s
	d.state.Unlock()
	go func() {
		defer cancel()
		rows, failure := d.evaluate(ctx, body.Statement, parameters)
		d.state.Lock()
		defer d.state.Unlock()
		if s.state == "RUNNING" && failure != "" {
			s.state, s.reply["error"] = "FAILED", object{"error_code": "BAD_REQUEST", "message": failure}
		} else if s.state == "RUNNING" {
			s.state, s.reply["data_array"] = "SUCCEEDED", rows
		}
	}()
	return http.StatusOK, object{"statement_id": id, "status": object{"state": "PENDING"}}
}

func (d *Databricks) poll(r *http.Request) (int, object) {
	d.state.Lock()
	defer d.state.Unlock()
	s := d.statements[r.PathValue("id")]
	if s == nil {
		return http.StatusNotFound, object{"error_code": "NOT_FOUND", "message": "There is no such statement."}
	}
	if r.Method == http.MethodPost {
		if s.cancel(); s.state == "RUNNING" {
			s.state = "CANCELED"
		}
		return http.StatusOK, object{}
	}
	return http.StatusOK, object{
		"statement_id": r.PathValue("id"), "status": object{"state": s.state, "error": s.reply["error"]},
		"manifest": object{"truncated": false}, "result": object{"data_array": s.reply["data_array"]},
	}
}

func (d *Databricks) evaluate(ctx context.Context, sql string, parameters map[string]string) (rows [][]*string, failure string) {
	if sql == "SELECT 1" {
		return [][]*string{{new("1")}}, ""
	}
	create := regexp.MustCompile(`^CREATE FUNCTION ` + namePattern + `\(code STRING[^)]*\)\nRETURNS STRING\nLANGUAGE PYTHON\n[^$]*AS \$\$\n([^$]*)\$\$$`).FindStringSubmatch(sql)
	call := regexp.MustCompile(`^SELECT ` + namePattern + `\(:(\w+)\)$`).FindStringSubmatch(sql)
	match := append(create, call...)
	if match == nil {
		return nil, "[PARSE_SYNTAX_ERROR] Syntax error."
	}
	d.state.Lock()
	body, exists := d.functions[match[1]]
	d.state.Unlock()
	code, bound := parameters[match[2]]
	switch {
	case !strings.HasPrefix(match[1], Schema+".") && (create != nil || !strings.HasPrefix(match[1], "`system`.")):
		return nil, "[INSUFFICIENT_PERMISSIONS] User does not have USE SCHEMA."
	case create != nil && exists:
		return nil, "[ROUTINE_ALREADY_EXISTS] Cannot create the routine."
	case create != nil:
		d.Define(match[1], match[2])
		return nil, ""
	case !exists:
		return nil, "[UNRESOLVED_ROUTINE] Cannot resolve routine " + match[1]
	case !bound:
		return nil, "[UNBOUND_SQL_PARAMETER] Found an unbound parameter."
	}
	literal, _ := json.Marshal(code)
	machine, err := d.newMachine(ctx, 0)
	if err != nil {
		return nil, err.Error()
	}
	defer func() { _ = machine.Close() }()
	printed, err := interpret(ctx, machine, fmt.Sprintf("def main(code):\n    %s\nfrom json import dumps\nprint(dumps(main(%s)))", strings.ReplaceAll(body, "\n", "\n    "), literal))
	var value *string
	switch {
	case err == nil && printed.Err != "":
		return nil, "[UDF_USER_CODE_ERROR.GENERIC] Execution of function failed. " + printed.Err
	case err != nil || len(printed.Out) > maxInlineSize || json.Unmarshal([]byte(printed.Out), &value) != nil:
		return nil, "The inline byte limit was exceeded, or the worker exited."
	}
	return [][]*string{{value}}, ""
}
