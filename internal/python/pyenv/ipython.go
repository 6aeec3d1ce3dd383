package pyenv

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
)

// IPython is the requirement that joins the operator's in all that Cellar builds. It serves notebook syntax.
const IPython = "ipython>=8"

// buildWithIPython does without it where the index lacks it, or the other packages rule it out.
func buildWithIPython(ctx context.Context, python interpreter, requirements []string, progress io.Writer) (string, error) {
	all := append(slices.Clone(requirements), IPython)
	place, _, err := placeOf(python, all)
	if err != nil {
		return "", err
	}
	mark := place + ".without-ipython" // so that later starts need no network
	if exists(mark) {
		return build(ctx, python, requirements, progress)
	}
	prefix, failure := build(ctx, python, all, progress)
	if failure == nil || ctx.Err() != nil {
		return prefix, failure
	}
	if prefix, err = build(ctx, python, requirements, progress); err != nil {
		return "", err
	}
	_, _ = fmt.Fprintf(progress, "Left out IPython, which most magics need: %v\n", failure)
	return prefix, os.WriteFile(mark, nil, 0o600)
}
