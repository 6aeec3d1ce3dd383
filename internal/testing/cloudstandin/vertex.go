package cloudstandin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

// Project is the only one that the stand-in's account may use.
const Project = "stand-in-project"

// Engine exists from the start.
const Engine = parent + "/reasoningEngines/1"

const (
	parent         = "projects/" + Project + "/locations/us-central1"
	maxRequestSize = 100_000_000
)

// Vertex stands in for Agent Engine's code execution.
type Vertex struct {
	Server

	state      sync.Mutex
	made       int
	engines    map[string]bool
	sandboxes  map[string]*environment
	operations map[string]*operation
}

type environment struct {
	machine *cellar.Sandbox
	turn    sync.Mutex
}

type operation struct {
	resource string
	polls    int
}

// NewVertex starts a stand-in whose sandboxes have the given packages.
func NewVertex(t *testing.T, packages ...string) *Vertex {
	t.Helper()
	v := &Vertex{made: 1, engines: map[string]bool{Engine: true}, sandboxes: map[string]*environment{}, operations: map[string]*operation{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", grantGoogleToken)
	mux.HandleFunc("/v1beta1/projects/{project}/locations/{location}/", func(w http.ResponseWriter, r *http.Request) {
		reply, refused := v.serve(r)
		if refused != nil {
			answer(w, refused.Code, object{"error": refused})
		} else {
			answer(w, http.StatusOK, reply)
		}
	})
	v.start(t, mux, packages)
	return v
}

type googleError struct {
	Code    int    `json:"code"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

func invalid(cause any) *googleError {
	return &googleError{http.StatusBadRequest, "INVALID_ARGUMENT", fmt.Sprint("Invalid request: ", cause)}
}

var notFound = &googleError{http.StatusNotFound, "NOT_FOUND", "The resource does not exist."}

// Resources lists the engines and sandboxes that exist.
func (v *Vertex) Resources() []string {
	v.state.Lock()
	defer v.state.Unlock()
	return slices.Concat(slices.Sorted(maps.Keys(v.engines)), slices.Sorted(maps.Keys(v.sandboxes)))
}

// Sandbox returns the machine behind a sandbox, or nil. Closing it ends the sandbox as its TTL would.
func (v *Vertex) Sandbox(name string) *cellar.Sandbox {
	v.state.Lock()
	defer v.state.Unlock()
	if found := v.sandboxes[name]; found != nil {
		return found.machine
	}
	return nil
}

func (v *Vertex) serve(r *http.Request) (any, *googleError) {
	name := strings.TrimPrefix(r.URL.Path, "/v1beta1/")
	switch {
	case r.Header.Get("Authorization") != "Bearer "+googleToken:
		return nil, &googleError{http.StatusUnauthorized, "UNAUTHENTICATED", "Request had invalid authentication credentials."}
	case r.PathValue("project") != Project:
		return nil, &googleError{http.StatusForbidden, "PERMISSION_DENIED", "Permission 'aiplatform.reasoningEngines.create' denied on resource."}
	case !strings.HasPrefix(name, parent+"/"):
		return nil, &googleError{http.StatusBadRequest, "FAILED_PRECONDITION", "Code execution is not supported in this location."}
	case r.Method == http.MethodPost && strings.HasSuffix(name, ":execute"):
		return v.execute(r, strings.TrimSuffix(name, ":execute"))
	case r.Method == http.MethodPost && path.Base(name) == "sandboxEnvironments":
		return v.createSandbox(r, path.Dir(name))
	case r.Method == http.MethodDelete:
		return v.delete(name, r.URL.Query().Get("force") == "true")
	}
	v.state.Lock()
	defer v.state.Unlock()
	op, found := v.operations[name], v.sandboxes[name]
	switch {
	case r.Method == http.MethodPost && name == parent+"/reasoningEngines":
		var engine struct{ DisplayName string }
		if err := decode(r, maxRequestSize, &engine); err != nil || engine.DisplayName == "" {
			return nil, invalid("displayName is required")
		}
		made, reply := v.begin(name)
		v.engines[made] = true
		return reply, nil
	case r.Method == http.MethodGet && op != nil:
		if op.polls++; op.polls < 2 && v.engines[op.resource] { // an engine takes longer
			return object{"name": name}, nil
		}
		return object{"name": name, "done": true, "response": object{"name": op.resource}}, nil
	case r.Method == http.MethodGet && found != nil:
		if _, err := v.machines.Get(r.Context(), found.machine.ID()); err != nil {
			return object{"name": name, "state": "STATE_TERMINATED"}, nil
		}
		return object{"name": name, "state": "STATE_RUNNING"}, nil
	}
	return nil, notFound
}

// begin names a new resource and its operation. The caller holds state.
func (v *Vertex) begin(collection string) (name string, reply object) {
	v.made++
	name = fmt.Sprintf("%s/%d", collection, v.made)
	v.operations[name+"/operations/7"] = &operation{resource: name}
	return name, object{"name": name + "/operations/7"}
}

func (v *Vertex) createSandbox(r *http.Request, engine string) (any, *googleError) {
	var wanted struct {
		DisplayName, TTL string
		Spec             struct {
			CodeExecutionEnvironment *struct{ CodeLanguage string }
		}
	}
	err := decode(r, maxRequestSize, &wanted)
	ttl, _ := time.ParseDuration(wanted.TTL)
	switch kind := wanted.Spec.CodeExecutionEnvironment; {
	case err != nil:
		return nil, invalid(err)
	case wanted.DisplayName == "" || kind == nil || kind.CodeLanguage != "" && kind.CodeLanguage != "LANGUAGE_PYTHON":
		return nil, invalid("displayName and a Python codeExecutionEnvironment are required")
	case !regexp.MustCompile(`^\d+(\.\d{1,9})?s$`).MatchString(wanted.TTL) || ttl <= 0 || ttl > 14*24*time.Hour:
		return nil, invalid("ttl")
	case !slices.Contains(v.Resources(), engine):
		return nil, notFound
	}
	machine, err := v.newMachine(r.Context(), ttl)
	if err != nil {
		return nil, &googleError{http.StatusInternalServerError, "INTERNAL", err.Error()}
	}
	v.state.Lock()
	defer v.state.Unlock()
	name, reply := v.begin(engine + "/sandboxEnvironments")
	v.sandboxes[name] = &environment{machine: machine}
	return reply, nil
}

func (v *Vertex) delete(name string, force bool) (any, *googleError) {
	if machine := v.Sandbox(name); machine != nil {
		_ = machine.Close()
	}
	v.state.Lock()
	defer v.state.Unlock()
	if v.sandboxes[name] == nil && !v.engines[name] {
		return nil, notFound
	}
	for child := range v.sandboxes {
		if strings.HasPrefix(child, name+"/") && !force {
			return nil, &googleError{http.StatusBadRequest, "FAILED_PRECONDITION", "The engine has child resources."}
		}
	}
	delete(v.engines, name)
	delete(v.sandboxes, name)
	return object{"name": name + "/operations/8"}, nil
}

type chunk struct {
	MIMEType string `json:"mimeType,omitempty"`
	Data     []byte `json:"data"`
	Metadata struct {
		Attributes map[string][]byte `json:"attributes"`
	} `json:"metadata,omitzero"`
}

func (v *Vertex) execute(r *http.Request, name string) (any, *googleError) {
	var request struct{ Inputs []chunk }
	if err := decode(r, maxRequestSize, &request); err != nil {
		return nil, invalid(err)
	}
	v.state.Lock()
	found := v.sandboxes[name]
	v.state.Unlock()
	if found == nil {
		return nil, notFound
	}
	found.turn.Lock()
	defer found.turn.Unlock()
	ctx := context.WithoutCancel(r.Context()) // hanging up stops nothing
	var program struct{ Code *string }
	for _, input := range request.Inputs {
		file, isFile := input.Metadata.Attributes["file_name"]
		if input.MIMEType == "" || !isFile && (input.MIMEType != "application/json" || json.Unmarshal(input.Data, &program) != nil) {
			return nil, invalid("a chunk is neither code nor a file")
		} else if isFile {
			_ = found.machine.WriteFile(ctx, path.Join(workingFolder, string(file)), bytes.NewReader(input.Data)) // Run reports a sandbox that has ended
		}
	}
	if program.Code == nil {
		return nil, invalid("there is no code")
	}
	outputs, err := run(ctx, found.machine, *program.Code)
	if err != nil {
		return nil, &googleError{http.StatusBadRequest, "FAILED_PRECONDITION", "The sandbox is not running."}
	}
	return object{"outputs": outputs}, nil
}

// run returns the console and each new file.
func run(ctx context.Context, machine *cellar.Sandbox, code string) ([]chunk, error) {
	before, _ := machine.ListFiles(ctx, workingFolder, 1)
	printed, err := interpret(ctx, machine, code)
	if err != nil {
		return nil, err
	}
	console, _ := json.Marshal(printed)
	outputs := []chunk{{MIMEType: "application/json", Data: console}}
	after, _ := machine.ListFiles(ctx, workingFolder, 1)
	for _, entry := range after {
		if entry.Type != cellar.TypeFile || slices.Contains(before, entry) {
			continue
		}
		if reader, err := machine.ReadFile(ctx, entry.Path); err == nil {
			var file chunk
			file.Data, _ = io.ReadAll(reader)
			file.Metadata.Attributes = map[string][]byte{"file_name": []byte(path.Base(entry.Path))}
			outputs = append(outputs, file)
			_ = reader.Close()
		}
	}
	return outputs, nil
}
