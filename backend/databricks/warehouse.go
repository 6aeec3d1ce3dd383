package databricks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

const (
	statementsPath = "/api/2.0/sql/statements"
	firstPoll      = 50 * time.Millisecond
	longestPoll    = 2 * time.Second
	// stopTimeout is what a submission in flight, and then its cancellation, each get once the caller has left.
	stopTimeout = 6 * time.Second
)

var (
	// errCancelled means that the context ended, and the statement was cancelled.
	errCancelled = errors.New("the statement was cancelled")
	errQueued    = fmt.Errorf("%w while it waited for the warehouse", errCancelled)
)

// warehouse runs statements through the SQL Statement Execution API.
type warehouse struct {
	cloudapi.Client
	id string
}

func newWarehouse(config Config) (*warehouse, error) {
	if config.Host == "" || config.Warehouse == "" {
		return nil, fmt.Errorf("%w: the databricks back end needs a workspace and a SQL warehouse: set DATABRICKS_HOST and DATABRICKS_WAREHOUSE_ID, "+
			"or give databricks.Config.Host and databricks.Config.Warehouse", cellar.ErrInvalid)
	}
	origin, err := cloudapi.ParseOrigin(config.Host)
	if err != nil {
		return nil, fmt.Errorf("the Databricks host is malformed: %w", err)
	}
	workspace, err := workspaceID(config)
	if err != nil {
		return nil, err
	}
	authorize, err := authorizer(origin, config)
	// The console shows the id at the end of an HTTP path.
	id := config.Warehouse[strings.LastIndexByte(config.Warehouse, '/')+1:]
	return &warehouse{cloudapi.Client{Origin: origin, Authorize: func(ctx context.Context, header http.Header) error {
		if workspace != "" {
			header.Set("X-Databricks-Workspace-Id", workspace)
		}
		return authorize(ctx, header)
	}}, id}, err
}

// workspaceID also looks in the host's address, which the console gives with the id in its query.
func workspaceID(config Config) (string, error) {
	address, _, _ := strings.Cut(config.Host, "#")
	_, rawQuery, _ := strings.Cut(address, "?")
	query, _ := url.ParseQuery(rawQuery) // what can be read of it will do
	id := strings.TrimSpace(cmp.Or(config.Workspace, query.Get("w"), query.Get("o")))
	if len(id) > 255 || strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%w: %.64q is not a workspace's id: give the number after ?o= in its address", cellar.ErrInvalid, id)
	}
	return id, nil
}

type parameter struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Type  string `json:"type"`
}

type submission struct {
	Warehouse   string      `json:"warehouse_id"`
	Statement   string      `json:"statement"`
	Parameters  []parameter `json:"parameters,omitempty"`
	WaitTimeout string      `json:"wait_timeout"`
	Disposition string      `json:"disposition"`
	Format      string      `json:"format"`
}

type statement struct {
	ID     string `json:"statement_id"`
	Status struct {
		State string
		Error struct {
			Code    string `json:"error_code"`
			Message string
		}
	}
	Manifest struct{ Truncated bool }
	Result   struct {
		Rows [][]*string `json:"data_array"`
	}
}

func (s *statement) failure() string {
	return cloudapi.Printable(strings.Join([]string{s.Status.State, s.Status.Error.Code, s.Status.Error.Message}, " "))
}

// run submits a statement and polls until it ends. If ctx ends first it cancels
// the statement, which ceasing to poll would not do.
func (w *warehouse) run(ctx context.Context, text string, parameters ...parameter) (*statement, error) {
	extended, release := cloudapi.Outlast(ctx, stopTimeout)
	defer release()
	// Not waiting gives the id at once, and only the id can cancel.
	body := submission{w.id, text, parameters, "0s", "INLINE", "JSON_ARRAY"}
	var current statement
	if err := w.Do(ctx, cloudapi.Request{Method: http.MethodPost, Path: statementsPath, Body: body, Extended: extended}, &current); err != nil {
		return nil, w.explain(err)
	}
	if current.Status.State == "" {
		return nil, fmt.Errorf("%s did not answer as a Databricks workspace: check DATABRICKS_HOST", w.Origin)
	}
	path := statementsPath + "/" + url.PathEscape(current.ID)
	queued := false // the answer to a submission says so of every statement
	for delay := firstPoll; current.Status.State == "PENDING" || current.Status.State == "RUNNING"; delay = min(delay*3/2, longestPoll) {
		err := cloudapi.Sleep(ctx, delay)
		if err == nil {
			err = w.Do(ctx, cloudapi.Request{Method: http.MethodGet, Path: path, Repeatable: true}, &current)
		}
		if err != nil {
			return w.giveUp(ctx, path, queued, err)
		}
		queued = current.Status.State == "PENDING"
	}
	return &current, nil
}

// giveUp cancels a statement, and returns it if it had ended since the last poll.
func (w *warehouse) giveUp(ctx context.Context, path string, queued bool, cause error) (*statement, error) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	err := w.Do(limited, cloudapi.Request{Method: http.MethodPost, Path: path + "/cancel", Body: struct{}{}, Repeatable: true}, nil)
	var last statement
	seen := w.Do(limited, cloudapi.Request{Method: http.MethodGet, Path: path, Repeatable: true}, &last) == nil
	switch {
	case seen && (last.Status.State == "SUCCEEDED" || last.Status.State == "FAILED"):
		return &last, nil
	case ctx.Err() == nil:
		return nil, cloudapi.Uncertain(w.explain(cause))
	case err != nil:
		return nil, cloudapi.Uncertain(fmt.Errorf("it was to be stopped, and cancelling it failed: %w", err))
	case queued:
		return nil, errQueued
	}
	return nil, errCancelled
}

// explain adds the fix to a failure.
func (w *warehouse) explain(err error) error {
	refusal := cloudapi.Refused(err)
	said := strings.ToLower(refusal.Message)
	_, unreachable := errors.AsType[*cloudapi.Unreachable](err)
	const checkHost = "check that DATABRICKS_HOST is the workspace's own URL, in its cloud and region, and on a host that serves several, set DATABRICKS_WORKSPACE_ID"
	fix := ""
	switch status := refusal.Status; {
	case status/100 == 4 && containsAny(said, "workspace id", "workspace-id", "workspace_id"):
		fix = "set DATABRICKS_WORKSPACE_ID to the number after ?o= in the workspace's address"
	case status == http.StatusUnauthorized, status == http.StatusForbidden && containsAny(said, "invalid access token", "invalid token", "token is expired"):
		fix = "the credentials were rejected: " + renewCredentials
	case status == http.StatusForbidden:
		fix = fmt.Sprintf("have this account given Databricks SQL access, and CAN USE on warehouse %.64q", w.id)
	case (status == http.StatusNotFound || status == http.StatusBadRequest) && containsAny(said, "warehouse", "endpoint id"):
		fix = "check DATABRICKS_WAREHOUSE_ID, and that the warehouse is in this workspace and region"
	case unreachable, status == http.StatusNotFound, status/100 == 3:
		fix = checkHost
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		fix = "try again later"
	default:
		return fmt.Errorf("cannot run a statement on Databricks: %w", err)
	}
	return fmt.Errorf("cannot run a statement on Databricks: %w; %s", err, fix)
}
