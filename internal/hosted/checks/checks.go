// Package checks is how `cellar doctor` tries, one by one, what a back end needs of someone else's service.
package checks

import (
	"context"
	"fmt"
	"time"
)

// stepTimeout leaves time for a SQL warehouse or an Agent Engine instance to start.
const stepTimeout = 5 * time.Minute

// Step is one thing that a back end depends on.
type Step struct {
	Name string
	Try  func(context.Context) error
	// Optional says that cells run without it.
	Optional bool
}

// Checker is a back end that has such steps. Later ones may rely on earlier ones.
type Checker interface {
	// Checks also returns what removes anything that the steps made.
	Checks() (steps []Step, cleanUp func())
}

// Run reports each step, and stops at the first failure of one that is not optional.
func Run(ctx context.Context, checker Checker, report func(name string, err error)) error {
	steps, cleanUp := checker.Checks()
	defer cleanUp()
	for _, step := range steps {
		limited, cancel := context.WithTimeout(ctx, stepTimeout)
		err := step.Try(limited)
		if err != nil && limited.Err() != nil && ctx.Err() == nil {
			err = fmt.Errorf("the service had not answered after %v", stepTimeout)
		}
		cancel()
		if report(step.Name, err); err != nil && !step.Optional {
			return fmt.Errorf("%s: %w", step.Name, err)
		}
	}
	return nil
}
