// Package cloudstandin has strict loopback stand-ins for Vertex AI and Databricks, for
// tests. They refuse what the services refuse, and run the code in a plain Python inside a native sandbox.
package cloudstandin

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/testing/testenv"
)

type object = map[string]any

// Fault replaces the answer to one request, or with no Status only delays it.
type Fault struct {
	// On is a part of the request's method and path, as in "POST /api".
	On     string
	Status int
	Body   string
	// Acted has the service do the work first.
	Acted bool
	// Hold is called before the answer.
	Hold func()
}

// Server is what the stand-ins have in common.
type Server struct {
	URL string
	// Rules apply to the interpreters that start from now on. Set them before the request.
	Rules    Rules
	machines *cellar.Manager

	mu       sync.Mutex
	faults   []Fault
	requests []string
}

func (s *Server) start(t *testing.T, handler http.Handler, packages []string) {
	t.Helper()
	testenv.NeedNamespaces(t)
	backend, err := native.New(t.Context(), native.Config{
		Environment: cellar.Environment{Python: testenv.Python(t), Packages: packages, Preload: []string{}}, Spares: -1,
	})
	if err != nil {
		t.Fatal(err)
	}
	s.machines = cellar.NewManager(backend, cellar.Config{Spec: cellar.Spec{NoRecovery: true, Limits: cellar.Limits{Timeout: 300 * time.Second}}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault := s.note(r.Method + " " + r.URL.Path)
		if fault.Acted {
			handler.ServeHTTP(httptest.NewRecorder(), r)
		}
		if fault.Hold != nil {
			fault.Hold()
		}
		if fault.Status == 0 {
			handler.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(fault.Status)
		_, _ = w.Write([]byte(fault.Body))
	}))
	s.URL = server.URL
	t.Cleanup(func() {
		_ = s.machines.Close()
		server.Close()
	})
}

func (s *Server) note(request string) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, request)
	for i, fault := range s.faults {
		if strings.Contains(request, fault.On) {
			s.faults = slices.Delete(s.faults, i, i+1)
			return fault
		}
	}
	return Fault{}
}

// Inject queues faults, each for the next request that it matches.
func (s *Server) Inject(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, faults...)
}

// Count counts the requests so far whose method and path hold part.
func (s *Server) Count(part string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.requests), func(request string) bool { return !strings.Contains(request, part) }))
}

// decode refuses unknown fields and a body over limit.
func decode(r *http.Request, limit int64, body any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	decoder.DisallowUnknownFields()
	return decoder.Decode(body)
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
