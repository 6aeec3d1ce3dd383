package spares

import (
	"cmp"
	"fmt"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
)

const defaultSize, maxSize = 2, 1000

// Size reads a back end's Config.Spares.
func Size(configured int) (int, error) {
	if configured > maxSize {
		return 0, fmt.Errorf("%w: %d spares are too many: keep at most %d", cellar.ErrInvalid, configured, maxSize)
	}
	return cmp.Or(configured, defaultSize), nil
}

// Shape holds the parts of a spec that cannot change once a container has started.
type Shape struct {
	Environment  string
	Memory, Disk int64
	Processes    int
	CPUs         float64
	Fresh        bool
}

// ShapeOf fails if the spec names none of the environments.
func ShapeOf[E any](spec cellar.Spec, environments map[string]E) (Shape, error) {
	if _, err := boot.Pick(environments, spec.Environment); err != nil {
		return Shape{}, err
	}
	limits := spec.Limits
	return Shape{spec.Environment, limits.Memory, limits.Disk, limits.Processes, limits.CPUs, spec.FreshInterpreter}, nil
}
