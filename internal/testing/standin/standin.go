// Package standin has local stand-ins for the model providers, for tests. Each
// speaks its provider's streaming API, answers from a script, and refuses a
// request that the provider is documented to refuse.
package standin

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // the forms that addImage reads
	_ "image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Key is the only credential that a stand-in accepts.
const Key = "stand-in-key"

// Turn is one scripted response.
type Turn struct {
	// Thought is reasoning, which is signed and must come back unchanged.
	Thought string
	// Tokens is what the reply needs with its reasoning. A lower limit cuts it off.
	Tokens int
	// Ran is code that Gemini runs itself, before Text.
	Ran   []Ran
	Text  string
	Calls []Call
	End   End
	// Status, if set, makes the turn an error response that asks for a wait of a millisecond.
	Status int
	// Body, if set, is that response.
	Body string
}

// Call is a tool call. Arguments is JSON.
type Call struct{ Name, Arguments string }

// Python returns a call to run_python.
func Python(code string) Call { return With("run_python", "code", code) }

// With returns a call with one argument.
func With(tool, parameter, value string) Call {
	return Call{tool, encode(map[string]string{parameter: value})}
}

// Ran is code that the provider ran.
type Ran struct {
	Code, Outcome, Output string
	PNG                   []byte
}

// End says how a turn ends.
type End int

// The ways in which a turn ends.
const (
	Normal     End = iota
	CutOff         // at the limit on tokens
	Blocked        // by a filter
	Dropped        // the stream ends with no reason
	Overloaded     // with an error within the stream
)

// Request is what a stand-in understood of a request that it accepted.
type Request struct {
	Path        string
	Body        []byte
	Instruction string
	// Tools holds descriptions by name.
	Tools map[string]string
	// Texts and Results hold all of the history's, in order.
	Texts, Results []string
	Images, Files  int
	// Thoughts counts the signatures and reasoning that came back.
	Thoughts int
	RunsCode bool
	// Effort is the level of reasoning that was asked for, and MaxTokens the limit on the reply.
	Effort    string
	MaxTokens int
}

// dialect is one provider's side of the wire. Its calls do not overlap.
type dialect interface {
	authorized(request *http.Request) bool
	read(request *http.Request, seen *Request) error
	write(out *events, turn Turn)
	failure(status int, message string) any
}

// Server is a running stand-in.
type Server struct {
	// URL is the base URL for the provider's SDK.
	URL string

	dialect  dialect
	mu       sync.Mutex
	script   []Turn
	requests []Request
	refusals []error
	window   int
	overflow string
}

// SetWindow answers each request of more than size bytes with status 400 and the message.
func (s *Server) SetWindow(size int, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window, s.overflow = size, message
}

func start(t testing.TB, dialect dialect, script []Turn) *Server {
	s := &Server{dialect: dialect, script: script}
	server := httptest.NewServer(s)
	s.URL = server.URL
	t.Cleanup(func() {
		server.Close()
		for _, refusal := range s.Refusals() {
			t.Errorf("the stand-in refused a request: %v", refusal)
		}
	})
	return s
}

// Requests returns the requests that were accepted.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Refusals takes the reasons for which requests were refused. Any that are left fail the test.
func (s *Server) Refusals() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	refusals := s.refusals
	s.refusals = nil
	return refusals
}

func (s *Server) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := func(status int, body string) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
	fail := func(status int, message string) { answer(status, encode(s.dialect.failure(status, message))) }
	if !s.dialect.authorized(request) {
		fail(http.StatusUnauthorized, "the credential is not valid")
		return
	}
	seen := Request{Path: request.URL.Path, Tools: map[string]string{}}
	seen.Body, _ = io.ReadAll(request.Body)
	err := s.dialect.read(request, &seen)
	if err == nil && len(s.script) == 0 {
		err = errors.New("the script has no turn left")
	}
	if err != nil {
		s.refusals = append(s.refusals, err)
		fail(http.StatusBadRequest, err.Error())
		return
	}
	if s.window > 0 && len(seen.Body) > s.window {
		fail(http.StatusBadRequest, s.overflow)
		return
	}
	turn := s.script[0]
	s.script, s.requests = s.script[1:], append(s.requests, seen)
	if turn.Status != 0 {
		w.Header().Set("Retry-After", "0.001")
		answer(turn.Status, cmp.Or(turn.Body, encode(s.dialect.failure(turn.Status, "scripted failure"))))
		return
	}
	if seen.MaxTokens > 0 && turn.Tokens > seen.MaxTokens {
		turn = Turn{Thought: turn.Thought, End: CutOff}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	s.dialect.write(&events{w}, turn)
}

type object = map[string]any

// events writes server-sent events.
type events struct{ w http.ResponseWriter }

func (e *events) send(name, data string) {
	if name != "" {
		_, _ = fmt.Fprintf(e.w, "event: %s\n", name)
	}
	_, _ = fmt.Fprintf(e.w, "data: %s\n\n", data)
	_ = http.NewResponseController(e.w).Flush()
}

// pieces splits text as a stream might, through the middle of delimiters.
func pieces(text string) (split []string) {
	for piece := range slices.Chunk([]rune(text), 5) {
		split = append(split, string(piece))
	}
	return split
}

func encode(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// decode refuses unknown fields.
func decode(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

func isObject(data []byte) bool {
	var fields object
	return json.Unmarshal(data, &fields) == nil && fields != nil
}

var identifier = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

func (r *Request) addTool(name, description string, schema json.RawMessage) error {
	var shape struct {
		Type                 string
		Properties           map[string]struct{ Type, Description string }
		Required             []string
		AdditionalProperties bool
	}
	if _, taken := r.Tools[name]; taken || !identifier.MatchString(name) {
		return fmt.Errorf("tool name %q is malformed or taken", name)
	}
	if err := decode(schema, &shape); err != nil || shape.Type != "object" || bytes.Count(schema, []byte(`"object"`)) != 1 {
		return fmt.Errorf("the schema of %s is not an object's: %s", name, schema)
	}
	for _, required := range shape.Required {
		if !slices.Contains([]string{"string", "integer", "number", "boolean"}, shape.Properties[required].Type) {
			return fmt.Errorf("the schema of %s requires %q, which has no known type", name, required)
		}
	}
	r.Tools[name] = description
	return nil
}

func (r *Request) addImage(mimeType, encoded string) error {
	_, format, err := image.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	if err != nil || mimeType != "image/"+format {
		return fmt.Errorf("an image is not a sound %s", mimeType)
	}
	r.Images++
	return nil
}

// openCalls holds the calls that await results.
type openCalls map[string]bool

func (c openCalls) answer(id string) error {
	if !c[id] {
		return fmt.Errorf("the result %q answers no open call", id)
	}
	delete(c, id)
	return nil
}

func (c openCalls) checkNone() error {
	for id := range c {
		return fmt.Errorf("the call %q has no result right after it", id)
	}
	return nil
}
