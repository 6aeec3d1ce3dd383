package vertex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
	"github.com/cellar/cellar/internal/warnings"
)

const (
	version          = "/v1beta1/"
	operationTimeout = 5 * time.Minute
	firstPoll        = 100 * time.Millisecond
	longestPoll      = 5 * time.Second
	signIn           = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a valid key file"
)

type object = map[string]any

// api makes the few REST calls that sandboxes need.
type api struct {
	log warnings.Log
	cloudapi.Client
	project, location string
}

func newAPI(ctx context.Context, config Config) (*api, error) {
	origin, err := cloudapi.ParseOrigin(cmp.Or(config.BaseURL, config.Location+"-aiplatform.googleapis.com"))
	if err != nil {
		return nil, fmt.Errorf("vertex.Config.BaseURL is malformed: %w", err)
	}
	found := config.Credentials
	if found == nil {
		found, err = credentials.DetectDefault(&credentials.DetectOptions{
			Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}, Client: cloudapi.HTTP, DisableAsyncRefresh: true,
		})
		if err != nil {
			return nil, fmt.Errorf("there are no usable Google credentials (%s): %s", cloudapi.CredentialsFailure(err), signIn)
		}
	}
	a := &api{Client: cloudapi.Client{Origin: origin, Authorize: authorizer(found)}, location: config.Location}
	if a.project = cmp.Or(config.Project, os.Getenv("GOOGLE_CLOUD_PROJECT")); a.project == "" {
		a.project, _ = found.ProjectID(ctx) // a user's credentials have none
	}
	if !isID(a.project) {
		return nil, fmt.Errorf("%w: the vertex back end needs a project's id or number: give vertex.Config.Project, or set GOOGLE_CLOUD_PROJECT", cellar.ErrInvalid)
	}
	return a, nil
}

func authorizer(found *auth.Credentials) func(context.Context, http.Header) error {
	return func(ctx context.Context, header http.Header) error {
		token, err := found.Token(ctx)
		if err != nil {
			return fmt.Errorf("the Google credentials gave no token (%s): %s", cloudapi.CredentialsFailure(err), signIn)
		}
		header.Set("Authorization", "Bearer "+token.Value)
		if project, _ := found.QuotaProjectID(ctx); project != "" {
			header.Set("X-Goog-User-Project", project)
		}
		return nil
	}
}

func (a *api) parent() string { return "projects/" + a.project + "/locations/" + a.location }

type operation struct {
	Name     string
	Done     bool
	Response struct{ Name string }
	Error    *struct {
		Code    int
		Message string
	}
}

// create adds a resource to a collection, waits for it, and returns its name.
func (a *api) create(ctx context.Context, what, collection string, resource object) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, operationTimeout, fmt.Errorf("it took over %v; try again", operationTimeout))
	defer cancel()
	extended, release := cloudapi.Outlast(ctx, cleanUpTimeout)
	defer release()
	var op operation
	// A repeated request may make a duplicate, which is harmless: a sandbox ends at its TTL, and an engine is empty.
	err := a.Do(ctx, cloudapi.Request{Method: http.MethodPost, Path: version + collection, Body: resource, Repeatable: true, Extended: extended}, &op)
	if err == nil && !op.Done && !isName(op.Name) {
		err = errors.New("the service named no operation; check vertex.Config.BaseURL")
	}
	name := op.Name
	for delay := firstPoll; err == nil && !op.Done; delay = min(2*delay, longestPoll) {
		if err = cloudapi.Sleep(ctx, delay); err == nil {
			err = a.Do(ctx, cloudapi.Request{Method: http.MethodGet, Path: version + name, Repeatable: true}, &op)
		}
	}
	switch {
	case err != nil:
		// An operation's name starts with that of what it makes, which nobody will now use.
		if made, _, found := strings.Cut(name, "/operations/"); found && isName(made) && path.Base(path.Dir(made)) == path.Base(collection) {
			a.log.Removal(a.delete(context.WithoutCancel(ctx), made))
		}
		err = cmp.Or(context.Cause(ctx), err)
	case op.Error != nil:
		status := map[int]int{5: http.StatusNotFound, 7: http.StatusForbidden, 8: http.StatusTooManyRequests}[op.Error.Code]
		err = &cloudapi.Refusal{Status: cmp.Or(status, http.StatusBadRequest), Message: cloudapi.Printable(op.Error.Message)}
	case !isName(op.Response.Name):
		err = errors.New("the service did not name what it made; check vertex.Config.BaseURL")
	default:
		return op.Response.Name, nil
	}
	return "", a.explain(what, err)
}

// delete does not wait for its operation, which goes on without us.
func (a *api) delete(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
	defer cancel()
	request := cloudapi.Request{Method: http.MethodDelete, Path: version + name, Repeatable: true}
	if idsOf(name, engineForm) != nil {
		request.Path += "?force=true" // its sandboxes may still be going
	}
	err := a.Do(ctx, request, nil)
	if refusal := cloudapi.Refused(err); err == nil || isMissing(refusal.Status, refusal.Code) {
		return nil
	}
	return a.explain("delete "+name, err)
}

// explain adds the fix to a failure.
func (a *api) explain(what string, err error) error {
	refusal := cloudapi.Refused(err)
	said := strings.ToLower(refusal.Message)
	region := fmt.Sprintf("check that %s offers code execution, or give vertex.Config.Location %s", a.location, DefaultLocation)
	_, unreachable := errors.AsType[*cloudapi.Unreachable](err)
	fix := ""
	switch {
	case unreachable:
		fix = "check the network, and " + region
	case refusal.Status == http.StatusUnauthorized:
		fix = "the credentials were rejected: " + signIn
	case refusal.Status == http.StatusForbidden && (strings.Contains(said, "has not been used") || strings.Contains(said, "is disabled")):
		fix = "run `gcloud services enable aiplatform.googleapis.com --project " + a.project + "`"
	case refusal.Status == http.StatusForbidden && strings.Contains(said, "permission denied on location"):
		fix = region
	case refusal.Status == http.StatusForbidden:
		fix = "grant this account roles/aiplatform.user on project " + a.project
	case refusal.Status == http.StatusTooManyRequests:
		fix = "wait, or raise the project's Agent Engine quota"
	case isMissing(refusal.Status, refusal.Code):
		fix = "check vertex.Config.Project and vertex.Config.Engine, and that vertex.Config.Location (" + a.location + ") is the engine's region"
	case refusal.Status == http.StatusNotFound, refusal.Status == http.StatusNotImplemented,
		refusal.Status == http.StatusBadRequest && (strings.Contains(said, "location") || strings.Contains(said, "region")):
		fix = region
	case refusal.Status >= http.StatusInternalServerError:
		fix = "try again later"
	default:
		return fmt.Errorf("cannot %s on Vertex AI: %w", what, err)
	}
	return fmt.Errorf("cannot %s on Vertex AI: %w; %s", what, err, fix)
}
