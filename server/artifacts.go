package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/attachment"
)

var errNoArtifacts = api.Unsupported.Errorf("this server keeps no artifacts: download files from the sandbox instead")

// artifactKey keeps tenants apart in a store that they share. Stored artifacts depend on this form.
func (a *account) artifactKey(session string) string {
	return fmt.Sprintf("%d-%s-%s", len(a.Name), a.Name, session)
}

// saveArtifacts keeps a result's images and files. The code has run, so a failure only adds to the hint.
func (x *exchange) saveArtifacts(sandbox *cellar.Sandbox, result *cellar.Result) []agent.Artifact {
	key := x.account.artifactKey(cmp.Or(sandbox.Info().Key, sandbox.ID()))
	saved, err := agent.SaveArtifacts(x.ctx, x.server.config.Artifacts, key, sandbox, result)
	if err != nil {
		result.Hint = strings.TrimSpace(fmt.Sprintf("%s %.1000s.", result.Hint, strings.ReplaceAll(err.Error(), "\n", "; ")))
	}
	return saved
}

func artifactsOf(artifacts []agent.Artifact) []api.Artifact {
	listed := make([]api.Artifact, len(artifacts))
	for i, artifact := range artifacts {
		listed[i] = api.Artifact(artifact)
	}
	return listed
}

// session returns the store's key for the session in the query.
func (x *exchange) session() (string, error) {
	if x.server.config.Artifacts == nil {
		return "", errNoArtifacts
	}
	session := x.query("session")
	if session == "" {
		return "", api.Invalid.Errorf("the query names no session: add ?session= and the sandbox's key, or its id if it had none")
	}
	return x.account.artifactKey(session), nil
}

func listArtifacts(x *exchange, _ nothing) (api.ArtifactList, error) {
	key, err := x.session()
	if err != nil {
		return api.ArtifactList{}, err
	}
	artifacts, err := x.server.config.Artifacts.List(x.ctx, key)
	return api.ArtifactList{Artifacts: artifactsOf(artifacts)}, err
}

func readArtifact(x *exchange) error {
	key, err := x.session()
	if err != nil {
		return err
	}
	version, err := x.count("version", 0)
	if err != nil {
		return err
	}
	name := x.request.PathValue("name")
	content, err := x.server.config.Artifacts.Open(x.ctx, key, name, version)
	if err != nil {
		return explainArtifact(err, name)
	}
	defer func() { _ = content.Close() }()
	return attachment.Send(&x.writer, x.request, name, content)
}

func deleteArtifacts(x *exchange, _ nothing) (nothing, error) {
	key, err := x.session()
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, x.server.config.Artifacts.Delete(x.ctx, key, "")
}

func deleteArtifact(x *exchange, _ nothing) (nothing, error) {
	key, err := x.session()
	name := x.request.PathValue("name")
	switch {
	case err != nil:
		return nothing{}, err
	case name == "": // which to the store means all of them
		return nothing{}, api.Invalid.Errorf("the path names no artifact: add one, or leave out the last slash to delete all of the session's")
	case x.request.URL.Query().Has("version"):
		return nothing{}, api.Invalid.Errorf("one version cannot be deleted: leave out version to delete all of them")
	}
	return nothing{}, explainArtifact(x.server.config.Artifacts.Delete(x.ctx, key, name), name)
}

func explainArtifact(err error, name string) error {
	if errors.Is(err, fs.ErrNotExist) {
		return api.FileNotFound.Errorf("the session has no artifact %.200q, or not that version of it: /v1/artifacts lists what it has", name)
	}
	return err
}
