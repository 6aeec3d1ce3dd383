package databricks

import (
	"context"
	"fmt"
	"net/http"

	"github.com/cellar/cellar/internal/hosted"
	"github.com/cellar/cellar/internal/hosted/checks"
)

// Checks implements [checks.Checker].
func (b *backend) Checks() ([]checks.Step, func()) {
	steps := []checks.Step{
		{Name: "get a token", Try: func(ctx context.Context) error { return b.warehouse.Authorize(ctx, http.Header{}) }},
		{Name: "use the warehouse", Try: func(ctx context.Context) error {
			ended, err := b.warehouse.run(ctx, "SELECT 1")
			if err == nil && ended.Status.State != "SUCCEEDED" {
				err = fmt.Errorf("SELECT 1 ended as %s; check that the warehouse starts", ended.failure())
			}
			return err
		}},
	}
	return append(steps, hosted.Checks(func(ctx context.Context, code string) (string, error) {
		ended, err := b.call(ctx, code)
		if err != nil {
			return "", err
		}
		return b.printed(ended)
	}, false)...), func() {}
}
