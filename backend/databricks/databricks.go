// Package databricks runs each cell by calling a Unity Catalog function on a SQL
// warehouse. It keeps no state: use [cellar.Manager.RunOnce]. See docs/cloud.md.
package databricks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/hosted"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// DefaultFunction is the one that Databricks provides.
const DefaultFunction = "system.ai.python_exec"

// maxProgramSize is the service's limit on a statement's parameters, less room for the name.
const maxProgramSize = 1<<20 - 64

// Config sets up the back end. The zero value reads the environment.
type Config struct {
	// Host is the workspace's URL: DATABRICKS_HOST by default.
	Host string
	// Workspace is the workspace's id, which a host that serves several needs:
	// DATABRICKS_WORKSPACE_ID by default, or else the ?o= or ?w= in Host.
	Workspace string
	// Account is the account's id, which a service principal needs on such a host: DATABRICKS_ACCOUNT_ID by default.
	Account string
	// Token is a personal access token, and ClientID and ClientSecret are a service
	// principal's OAuth credentials. Give one kind. With neither, they are
	// DATABRICKS_TOKEN, DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET.
	Token                  string
	ClientID, ClientSecret string
	// Warehouse is the id of a serverless or pro SQL warehouse: DATABRICKS_WAREHOUSE_ID by default.
	Warehouse string
	// Function, as catalog.schema.name, takes Python source and returns what it
	// printed: [DefaultFunction] by default. [CreateFunction] makes one.
	Function string
	// Env holds variables for every cell.
	Env map[string]string
}

type backend struct {
	warehouse *warehouse
	function  string // quoted
	env       map[string]string
}

// New checks config. It makes no request.
func New(_ context.Context, config Config) (cellar.Backend, error) {
	if err := boot.CheckEnvironment(cellar.Environment{Env: config.Env}); err != nil {
		return nil, err
	}
	warehouse, function, err := open(config)
	if err != nil {
		return nil, err
	}
	return &backend{warehouse, function, maps.Clone(config.Env)}, nil
}

func open(config Config) (_ *warehouse, function string, err error) {
	if function, err = quoteName(cmp.Or(config.Function, DefaultFunction)); err != nil {
		return nil, "", err
	}
	config.Host = cmp.Or(config.Host, os.Getenv("DATABRICKS_HOST"))
	config.Workspace = cmp.Or(config.Workspace, os.Getenv("DATABRICKS_WORKSPACE_ID"))
	config.Account = cmp.Or(config.Account, os.Getenv("DATABRICKS_ACCOUNT_ID"))
	config.Warehouse = cmp.Or(config.Warehouse, os.Getenv("DATABRICKS_WAREHOUSE_ID"))
	if config.Token+config.ClientID+config.ClientSecret == "" {
		config.Token, config.ClientID, config.ClientSecret = os.Getenv("DATABRICKS_TOKEN"), os.Getenv("DATABRICKS_CLIENT_ID"), os.Getenv("DATABRICKS_CLIENT_SECRET")
	}
	warehouse, err := newWarehouse(config)
	return warehouse, function, err
}

func (b *backend) Capabilities() cellar.Capabilities {
	capabilities := cellar.Capabilities{
		Name:        "databricks",
		Features:    []cellar.Feature{cellar.FeatureIsolation, cellar.FeatureEnv},
		OpenNetwork: true,
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation: "Databricks' sandbox for Python functions; the workspace's own policy decides its network",
			cellar.FeatureNetwork:   "the workspace's own policy decides it, and Cellar can neither open nor close it",
			cellar.FeatureState:     "each cell is one call of a SQL function; put the code in one cell, or use another back end",
			cellar.FeaturePackages:  "Python and its packages are Databricks'; use another back end for others",
			cellar.FeatureFiles:     "a SQL function takes and returns only text; put the data in the code, or use another back end",
		},
	}
	for _, limit := range capabilities.Unenforced() {
		capabilities.Notes[limit] = "Databricks sizes the function's sandbox; leave the limit out"
	}
	return capabilities
}

func (b *backend) Create(_ context.Context, request cellar.Request) (cellar.Instance, error) {
	if err := hosted.CheckEnvironment("Databricks", request.Spec); err != nil {
		return nil, err
	}
	return &sandbox{backend: b, spec: request.Spec}, nil
}

func (b *backend) Close() error { return nil }

// sandbox holds nothing at the service but a running statement.
type sandbox struct {
	cellar.UnsupportedInstance
	backend *backend
	spec    cellar.Spec
	running sync.RWMutex
}

// Close waits for the statement's cancellation, which the manager has begun, so that a process does not exit before it.
func (s *sandbox) Close(context.Context) error {
	s.running.Lock()
	defer s.running.Unlock()
	return nil
}

func (s *sandbox) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	s.running.RLock()
	defer s.running.RUnlock()
	b := s.backend
	program := hosted.OnceProgram(b.env, s.spec, execution)
	if len(program) > maxProgramSize {
		return nil, fmt.Errorf("%w: the cell takes %s once packed, and Databricks takes 1 MiB: send less data in the code",
			cellar.ErrTooLarge, bytesize.Format(int64(len(program))))
	}
	ended, err := b.call(ctx, program)
	var result *cellar.Result
	if err == nil {
		result, err = b.read(ctx, ended, execution)
	}
	switch {
	case errors.Is(err, errQueued):
		const hint = "When last seen, the cell was waiting for the warehouse, which may be starting. Try again, or raise the timeout."
		return &cellar.Result{Status: cellar.StatusCancelled, Hint: hint}, nil
	case errors.Is(err, errCancelled):
		return &cellar.Result{Status: cellar.StatusCancelled}, nil
	case !errors.Is(err, cloudapi.ErrUncertain):
		return result, err
	}
	result = hosted.Unfinished(err)
	if ctx.Err() != nil {
		result.Status = cellar.StatusCancelled
	}
	return result, nil
}

func (b *backend) call(ctx context.Context, program string) (*statement, error) {
	return b.warehouse.run(ctx, "SELECT "+b.function+"(:code)", parameter{Name: "code", Value: program, Type: "STRING"})
}

// read turns a statement that has ended into a result.
func (b *backend) read(ctx context.Context, ended *statement, execution cellar.Execution) (*cellar.Result, error) {
	if strings.Contains(ended.failure(), "UDF_PYSPARK_ERROR.OOM") {
		return &cellar.Result{Status: cellar.StatusOutOfMemory, Hint: "The cell ran out of the memory that Databricks gives a function. Work in chunks, or use smaller types."}, nil
	}
	printed, err := b.printed(ended)
	if err != nil {
		return nil, err
	}
	result, err := hosted.OnceResult(ctx, printed, execution)
	if errors.Is(err, cloudapi.ErrUncertain) {
		err = fmt.Errorf("%w (%s returned %.200q); %s", err, b.function, printed, ownFunction)
	}
	return result, err
}

const ownFunction = "a function must return all that the code prints, as one from `cellar databricks create-function` does"

// printed returns what the function did.
func (b *backend) printed(ended *statement) (string, error) {
	rows := ended.Result.Rows
	switch fix := callFix(ended.failure(), b.function); {
	case ended.Status.State != "SUCCEEDED" && fix != "":
		return "", fmt.Errorf("cannot call %s on Databricks: %s; %s", b.function, ended.failure(), fix)
	case ended.Status.State != "SUCCEEDED":
		return "", cloudapi.Uncertain(fmt.Errorf("the statement ended as %s", ended.failure()))
	case ended.Manifest.Truncated:
		return "", cloudapi.Uncertain(errors.New("the service truncated the result; print and display less"))
	case len(rows) == 0 || len(rows[0]) == 0 || rows[0][0] == nil:
		return "", cloudapi.Uncertain(fmt.Errorf("%s returned NULL or no row; %s", b.function, ownFunction))
	}
	return *rows[0][0], nil
}

// callFix knows the failures that come before a function runs.
func callFix(failure, function string) string {
	switch {
	case containsAny(failure, "UNRESOLVED_ROUTINE", "ROUTINE_NOT_FOUND", "SCHEMA_NOT_FOUND", "NO_SUCH_CATALOG", "CATALOG_NOT_FOUND"):
		return "check databricks.Config.Function, or make a function with `cellar databricks create-function`"
	case containsAny(failure, "INSUFFICIENT_PERMISSIONS", "PERMISSION_DENIED"):
		return "have this account granted EXECUTE on " + function + ", USE SCHEMA on its schema and USE CATALOG on its catalog"
	case containsAny(failure, "WRONG_NUM_ARGS", "REQUIRED_PARAMETER_NOT_FOUND", "DATATYPE_MISMATCH"):
		return "give databricks.Config.Function one that takes a single STRING"
	case containsAny(failure, "UNSUPPORTED_FEATURE", "UC_NOT_ENABLED"):
		return "use a serverless or pro SQL warehouse, in a workspace with Unity Catalog"
	}
	return ""
}
