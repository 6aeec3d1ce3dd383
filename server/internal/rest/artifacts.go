package rest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
)

var errNoArtifacts = api.Unsupported.Errorf("this server keeps no artifacts for you: download files from the sandbox instead")

// artifactKey keeps tenants apart in a store that they share. Stored artifacts depend on this form.
func (x *exchange) artifactKey(key string) string {
	return fmt.Sprintf("%d-%s-%s", len(x.Tenant.Name), x.Tenant.Name, key)
}

func (x *exchange) store() agent.ArtifactStore {
	return loggingStore{x.Tenant.Artifacts, x.Site.Logger}
}

// saveArtifacts keeps a result's images and files. The code has run, so a failure only adds to the hint.
func (x *exchange) saveArtifacts(sandbox *cellar.Sandbox, result *cellar.Result) []agent.Artifact {
	key := x.artifactKey(cmp.Or(sandbox.Info().Key, sandbox.ID()))
	saved, err := agent.SaveArtifacts(x.Ctx, x.store(), key, sandbox, result)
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

// storeKey returns the store's form of the key in the query.
func (x *exchange) storeKey() (string, error) {
	if x.Tenant.Artifacts == nil {
		return "", errNoArtifacts
	}
	key := x.Query("key")
	if key == "" {
		return "", api.Invalid.Errorf("the query has no key: add ?key= and the sandbox's key, or its id if it had none")
	}
	return x.artifactKey(key), nil
}

func listArtifacts(x *exchange, _ nothing) (api.ArtifactList, error) {
	key, err := x.storeKey()
	if err != nil {
		return api.ArtifactList{}, err
	}
	artifacts, err := x.store().List(x.Ctx, key)
	return api.ArtifactList{Artifacts: artifactsOf(artifacts)}, err
}

func readArtifact(x *exchange) error {
	key, err := x.storeKey()
	if err != nil {
		return err
	}
	version, err := x.Count("version", 0)
	if err != nil {
		return err
	}
	name := x.Request.PathValue("name")
	content, err := x.store().Open(x.Ctx, key, name, version)
	if err != nil {
		return explainArtifact(err, name)
	}
	defer func() { _ = content.Close() }()
	return x.SendAttachment(name, content)
}

func deleteArtifacts(x *exchange, _ nothing) (nothing, error) {
	key, err := x.storeKey()
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, x.store().Delete(x.Ctx, key, "")
}

func deleteArtifact(x *exchange, _ nothing) (nothing, error) {
	key, err := x.storeKey()
	name := x.Request.PathValue("name")
	switch {
	case err != nil:
		return nothing{}, err
	case name == "": // which to the store means all of them
		return nothing{}, api.Invalid.Errorf("the path names no artifact: add one, or leave out the last slash to delete all of the key's")
	}
	return nothing{}, explainArtifact(x.store().Delete(x.Ctx, key, name), name)
}

func explainArtifact(err error, name string) error {
	if errors.Is(err, fs.ErrNotExist) {
		return api.FileNotFound.Errorf("the key has no artifact %.200q, or not that version of it: /v1/artifacts lists what it has", name)
	}
	return err
}
