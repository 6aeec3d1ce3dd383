package server

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
)

func TestAStoresFailureIsLoggedAndNamesNoPathToTheClient(t *testing.T) {
	folder := t.TempDir()
	log, err := os.Create(filepath.Join(folder, "log"))
	must(t, err)
	defer func() { _ = log.Close() }()
	r := newRig(t, func(s *setup) {
		s.config.Tenants[0].Artifacts, s.config.Logger = &agent.DirectoryStore{Dir: log.Name()}, slog.New(slog.NewTextHandler(log, nil)) // not a folder
	})
	r.fake.On("", cellar.Result{Files: []cellar.File{{Path: "a", Content: []byte("a")}}})
	for _, answer := range []reply{
		r.do("POST "+r.sandbox(`{"key":"k"}`)+"/run", `{"code":"1","save_artifacts":true}`).is(200, "hint"),
		r.do("GET /v1/artifacts?key=k", ""), r.do("GET /v1/artifacts/a?key=k", ""),
		r.do("DELETE /v1/artifacts?key=k", ""), r.do("DELETE /v1/artifacts/a?key=k", ""),
	} {
		if strings.Contains(answer.body, folder) {
			t.Errorf("%s names the host's folder: %s", answer.request, answer.body)
		}
	}
	if logged, _ := os.ReadFile(log.Name()); !strings.Contains(string(logged), folder) {
		t.Errorf("the log lacks the cause: %s", logged)
	}
}

func TestArtifactsAreDeleted(t *testing.T) {
	r := newRig(t)
	r.fake.On("", cellar.Result{Files: []cellar.File{{Path: "o/a", Content: []byte("a")}, {Path: "b", Content: []byte("b")}}})
	r.do("POST "+r.sandbox(`{"key":"k"}`)+"/run", `{"code":"1","save_artifacts":true}`).is(200)
	r.as("bob-token").do("DELETE /v1/artifacts?key=k", "").is(204)
	r.as("bob-token").do("DELETE /v1/artifacts/b?key=k", "").fails(404, api.FileNotFound)
	for _, unclear := range []string{"", "/?key=k", "/b?key=k&version=1"} {
		r.do("DELETE /v1/artifacts"+unclear, "").fails(400, api.Invalid)
	}
	r.do("DELETE /v1/artifacts/o/a?key=k", "").is(204)
	r.do("GET /v1/artifacts/o/a?key=k", "").fails(404, api.FileNotFound)
	r.do("GET /v1/artifacts/b?key=k", "").is(200)
	r.do("DELETE /v1/artifacts?key=k", "").is(204)
	r.do("GET /v1/artifacts?key=k", "").is(200, `"artifacts":[]`)
}
