package databricks_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/backend/databricks"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/cloudstandin"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const (
	submission = "POST /api/2.0/sql/statements"
	poll       = "GET /api/2.0/sql/statements"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pointAt(service *cloudstandin.Databricks, config databricks.Config) databricks.Config {
	config.Host, config.Warehouse = cmp.Or(config.Host, service.URL), cmp.Or(config.Warehouse, cloudstandin.Warehouse)
	if config.ClientID == "" {
		config.Token = cmp.Or(config.Token, cloudstandin.Token)
	}
	return config
}

func manage(t *testing.T, service *cloudstandin.Databricks, config databricks.Config) *cellar.Manager {
	t.Helper()
	backend, err := databricks.New(t.Context(), pointAt(service, config))
	must(t, err)
	manager := cellar.NewManager(backend, cellar.Config{})
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

func run(t *testing.T, manager *cellar.Manager, code string, options ...cellar.Option) *cellar.Result {
	t.Helper()
	result, err := manager.RunOnce(t.Context(), cellar.Job{Code: code}, options...)
	must(t, err)
	return result
}

func TestConformance(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := databricks.New(t.Context(), pointAt(service, databricks.Config{}))
		must(t, err)
		testenv.WantFeatures(t, backend.Capabilities().Features, "isolation env")
		return backend
	})
}

func TestTheFunctionsFaultsDoNotShow(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	manager := manage(t, service, databricks.Config{ClientID: cloudstandin.ClientID, ClientSecret: cloudstandin.ClientSecret})
	result := run(t, manager, "print('é\\n'); open('made', 'w')\nraise SyntaxError('at run time')")
	if result.Status != cellar.StatusError || result.Stdout != "é\n\n" || result.Error.Name != "SyntaxError" || len(result.Files) > 0 {
		t.Errorf("got %+v", result)
	}
	if text, err := agent.PythonExec(t.Context(), manager, `x = 6\nprint(x * 7)`); err != nil || !strings.Contains(text, "42") {
		t.Errorf("python_exec gave %q, %v", text, err)
	}
	if tokens := service.Count("/oidc/"); tokens != 1 {
		t.Errorf("%d tokens were fetched", tokens)
	}
}

func TestATimeoutCancelsTheStatement(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	service.Define(cloudstandin.Schema+".`stuck`", "import time\ntime.sleep(600)")
	result := run(t, manage(t, service, databricks.Config{Function: "main.tools.stuck"}), "1", cellar.WithTimeout(2*time.Second))
	if states := service.States(); result.Status != cellar.StatusTimeout || states["CANCELED"] != 1 {
		t.Errorf("got %+v, with the statements %v", result, states)
	}
}

func TestOnlyWhatCannotHaveRunIsRetried(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	manager := manage(t, service, databricks.Config{})
	service.Inject(cloudstandin.Fault{On: submission, Status: 429}, cloudstandin.Fault{On: poll, Status: 503}, cloudstandin.Fault{On: poll, Status: 429})
	if result := run(t, manager, "6 * 7"); result.Text != "42" || service.Count(submission) != 2 {
		t.Errorf("got %+v, after %d submissions", result, service.Count(submission))
	}
	service.Inject(cloudstandin.Fault{On: submission, Status: 503, Acted: true})
	if result := run(t, manager, "1"); result.Status != cellar.StatusCrashed || !strings.Contains(result.Hint, "may have run") || service.Count(submission) != 3 {
		t.Errorf("got %+v, after %d submissions", result, service.Count(submission))
	}
}

func TestAResultThatIsNotWhole(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	manager := manage(t, service, databricks.Config{})
	const succeeded = `{"status": {"state": "SUCCEEDED"}, %s}`
	for body, want := range map[string]string{
		fmt.Sprintf(succeeded, `"result": {"data_array": [[null]]}`):                 "NULL",
		fmt.Sprintf(succeeded, `"result": {}`):                                       "no row",
		fmt.Sprintf(succeeded, `"manifest": {"truncated": true}`):                    "truncated",
		fmt.Sprintf(succeeded, `"result": {"data_array": [["cellar-reply:eJw"]]}`):   "no whole reply",
		`{"status": {"state": "FAILED", "error": {"message": "the worker exited"}}}`: "the worker exited",
		`{"status": {"state": "CLOSED"}}`:                                            "CLOSED",
	} {
		service.Inject(cloudstandin.Fault{On: submission, Status: 200, Body: body})
		if result := run(t, manager, "1"); result.Status != cellar.StatusCrashed || !strings.Contains(result.Hint, want) {
			t.Errorf("%s gave %+v", body, result)
		}
	}
}

func TestCreateFunction(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	config := databricks.Config{Function: "main.`tools`.odd`);--name"}
	must(t, databricks.CreateFunction(t.Context(), pointAt(service, config)))
	if result := run(t, manage(t, service, config), "6 * 7"); result.Text != "42" {
		t.Errorf("got %+v", result)
	}
	for name, want := range map[string]string{config.Function: "DROP FUNCTION", "main.other.f": "CREATE FUNCTION", "f": "catalog.schema.name", "": "no name"} {
		if err := databricks.CreateFunction(t.Context(), pointAt(service, databricks.Config{Function: name})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want an error with %q, got %v", name, want, err)
		}
	}
}

func TestErrorsNameTheFix(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	for _, c := range []struct {
		config databricks.Config
		status int
		want   string
	}{
		{config: databricks.Config{Token: "stale"}, want: "DATABRICKS_TOKEN"},
		{config: databricks.Config{ClientID: cloudstandin.ClientID, ClientSecret: "stale"}, want: "DATABRICKS_CLIENT_SECRET"},
		{config: databricks.Config{ClientID: "a", Token: "b"}, want: "two kinds"},
		{config: databricks.Config{Warehouse: "other"}, want: "DATABRICKS_WAREHOUSE_ID"},
		{config: databricks.Config{Function: "main.other.f"}, want: "EXECUTE"},
		{config: databricks.Config{Function: "main.tools.absent"}, want: "create-function"},
		{status: 403, want: "CAN USE"},
		{status: 404, want: "cloud and region"},
		{status: 303, want: "DATABRICKS_HOST"},
	} {
		if c.status != 0 {
			service.Inject(cloudstandin.Fault{On: submission, Status: c.status, Body: "<html>"})
		}
		backend, err := databricks.New(t.Context(), pointAt(service, c.config))
		if err == nil {
			manager := cellar.NewManager(backend, cellar.Config{})
			_, err = manager.RunOnce(t.Context(), cellar.Job{Code: "1"})
			must(t, manager.Close())
		}
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "stale") {
			t.Errorf("want an error with %q, got %v", c.want, err)
		}
	}
	noise, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<20))
	if _, err := manage(t, service, databricks.Config{}).RunOnce(t.Context(), cellar.Job{Code: fmt.Sprintf("'%x'", noise)}); !errors.Is(err, cellar.ErrTooLarge) {
		t.Errorf("a cell over the service's limit gave %v", err)
	}
}

func TestTheZeroConfigReadsTheEnvironment(t *testing.T) {
	t.Setenv("DATABRICKS_HOST", cloudstandin.NewDatabricks(t).URL)
	t.Setenv("DATABRICKS_WAREHOUSE_ID", cloudstandin.Warehouse)
	t.Setenv("DATABRICKS_TOKEN", cloudstandin.Token)
	t.Setenv("DATABRICKS_CLIENT_ID", "")
	t.Setenv("DATABRICKS_CLIENT_SECRET", "")
	backend, err := databricks.New(t.Context(), databricks.Config{})
	must(t, err)
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { must(t, manager.Close()) }()
	if result := run(t, manager, "6 * 7"); result.Text != "42" {
		t.Errorf("got %+v", result)
	}
}

func TestATokenServersWordsAreNotQuoted(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	service.Inject(cloudstandin.Fault{On: "/oidc/", Status: 401, Body: "<p>got " + cloudstandin.ClientSecret})
	manager := manage(t, service, databricks.Config{ClientID: cloudstandin.ClientID, ClientSecret: cloudstandin.ClientSecret})
	if _, err := manager.RunOnce(t.Context(), cellar.Job{Code: "1"}); err == nil || !strings.Contains(err.Error(), "401") || strings.Contains(err.Error(), cloudstandin.ClientSecret) {
		t.Errorf("got %v", err)
	}
}

func TestAUnifiedHostIsToldTheWorkspace(t *testing.T) {
	service := cloudstandin.NewDatabricks(t)
	service.Unified.Store(true)
	t.Setenv("DATABRICKS_WORKSPACE_ID", "")
	for host, want := range map[string]string{service.URL: "DATABRICKS_WORKSPACE_ID", service.URL + "?o=1%0A2": "not a workspace's id"} {
		err := databricks.CreateFunction(t.Context(), pointAt(service, databricks.Config{Host: host, Function: "main.tools.f"}))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", host, err)
		}
	}
	for i, config := range []databricks.Config{
		{Host: service.URL + "/?o=" + cloudstandin.Workspace + "#job/1"},
		{Host: service.URL + "/sql/warehouses?o=1&w=" + cloudstandin.Workspace},
		{Host: service.URL + "?o=1", Workspace: cloudstandin.Workspace},
		{Workspace: cloudstandin.Workspace, Account: cloudstandin.Account, ClientID: cloudstandin.ClientID, ClientSecret: cloudstandin.ClientSecret},
	} {
		config.Function = fmt.Sprint("main.tools.f", i)
		must(t, databricks.CreateFunction(t.Context(), pointAt(service, config)))
	}
	t.Setenv("DATABRICKS_WORKSPACE_ID", cloudstandin.Workspace)
	if result := run(t, manage(t, service, databricks.Config{}), "6 * 7"); result.Text != "42" {
		t.Errorf("got %+v", result)
	}
}

func TestANetworkThatCannotBeNarrowedIsRefused(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	manager := manage(t, service, databricks.Config{})
	_, err := manager.RunOnce(t.Context(), cellar.Job{Code: "1", Spec: cellar.Spec{Network: cellar.Network{Only: true}}})
	if !errors.Is(err, cellar.ErrUnsupported) || service.Count(submission) > 0 || manager.Capabilities().ClosesNetwork() {
		t.Errorf("got %v", err)
	}
}

func TestAFunctionWithNoFileSystemRunsCells(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	service.Rules.NoFiles = true
	manager := manage(t, service, databricks.Config{})
	result := run(t, manager, "from IPython.display import HTML\nprint('é')\ndisplay(HTML('<b>'))\nopen('made', 'w')")
	if result.Stdout != "é\n" || len(result.Displays) != 1 || result.Error == nil || result.Error.Name != "PermissionError" {
		t.Errorf("got %+v", result)
	}
	backend, err := databricks.New(t.Context(), pointAt(service, databricks.Config{}))
	must(t, err)
	failures := testenv.FailedChecks(t, backend, 6)
	if !strings.HasPrefix(failures, "write in the working folder: PermissionError") || strings.Count(failures, "\n") != 2 {
		t.Errorf("the checks gave %s", failures)
	}
}
