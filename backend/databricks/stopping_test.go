package databricks_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/databricks"
	"github.com/cellar/cellar/internal/testing/cloudstandin"
)

func wantOutcome(t *testing.T, result *cellar.Result, status cellar.Status, hint string) {
	t.Helper()
	if result.Status != status || !strings.Contains(result.Hint, hint) {
		t.Errorf("want %s with the hint %q, got %+v", status, hint, result)
	}
}

func TestATimeoutBeforeTheSubmission(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	service.Inject(cloudstandin.Fault{On: "/oidc/", Hold: func() { <-t.Context().Done() }})
	manager := manage(t, service, databricks.Config{ClientID: cloudstandin.ClientID, ClientSecret: cloudstandin.ClientSecret})
	wantOutcome(t, run(t, manager, "1", cellar.WithTimeout(300*time.Millisecond)), cellar.StatusTimeout, "None of the code ran")
	if sent := service.Count(submission); sent > 0 {
		t.Errorf("it was submitted %d times", sent)
	}
}

// runUntil runs a cell with the faults, which can cancel it.
func runUntil(t *testing.T, service *cloudstandin.Databricks, code string, faults func(cancel func()) []cloudstandin.Fault) *cellar.Result {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	service.Inject(faults(cancel)...)
	result, err := manage(t, service, databricks.Config{}).RunOnce(ctx, cellar.Job{Code: code})
	must(t, err)
	if sent := service.Count(submission) - service.Count("/cancel"); sent != 1 {
		t.Errorf("it was submitted %d times", sent)
	}
	return result
}

func TestACancellationDuringTheSubmission(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	result := runUntil(t, service, "import time\ntime.sleep(600)", func(cancel func()) []cloudstandin.Fault {
		return []cloudstandin.Fault{{On: submission, Hold: cancel}}
	})
	if states := service.States(); result.Status != cellar.StatusCancelled || result.Hint != "" || states["CANCELED"] != 1 {
		t.Errorf("got %+v, with the statements %v", result, states)
	}
}

func TestASubmissionThatIsNeverAnswered(t *testing.T) {
	t.Parallel()
	result := runUntil(t, cloudstandin.NewDatabricks(t), "1", func(cancel func()) []cloudstandin.Fault {
		return []cloudstandin.Fault{{On: submission, Status: 504, Hold: func() { cancel(); <-t.Context().Done() }}}
	})
	wantOutcome(t, result, cellar.StatusCancelled, "may have run")
	wantOutcome(t, result, cellar.StatusCancelled, "no answer came")
}

func TestACellThatEndedBetweenTwoPollsKeepsItsResult(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewDatabricks(t)
	result := runUntil(t, service, "6 * 7", func(cancel func()) []cloudstandin.Fault {
		return []cloudstandin.Fault{{On: poll, Status: 503, Hold: func() {
			for service.States()["RUNNING"] > 0 {
				time.Sleep(10 * time.Millisecond)
			}
			cancel()
		}}}
	})
	if result.Status != cellar.StatusOK || result.Text != "42" {
		t.Errorf("got %+v", result)
	}
}

func TestAWarehouseThatIsStillStartingIsBlamed(t *testing.T) {
	t.Parallel()
	result := runUntil(t, cloudstandin.NewDatabricks(t), "import time\ntime.sleep(600)", func(cancel func()) []cloudstandin.Fault {
		return []cloudstandin.Fault{{On: poll, Status: 200, Body: `{"status": {"state": "PENDING"}}`}, {On: poll, Status: 503, Hold: cancel}}
	})
	wantOutcome(t, result, cellar.StatusCancelled, "waiting for the warehouse")
}
