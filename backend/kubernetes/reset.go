package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cellar/cellar"
)

// maxVariablesJSON holds a spec's 64 KiB of variables at JSON's worst spelling.
const maxVariablesJSON = 1 << 20

// Reset moves the sandbox to a new pod, which has only its variables.
func (s *sandbox) Reset(ctx context.Context) error {
	defer s.use()()
	r, err := s.backend.cluster.checkRecord(ctx, s.lease, s.id)
	if err != nil {
		return s.learn(err)
	}
	empty := &state{}
	p, err := s.connection(ctx) // so that the old pod can be told to end at once
	switch {
	case len(r.Variables) == 0:
		err = nil
	case s.kept:
		var latest *state
		if _, latest, err = s.readLatest(ctx); err == nil {
			empty.Variables = latest.Variables
		}
	case err == nil:
		empty.Variables, err = readVariables(ctx, p, s.id, r.Variables)
	}
	if err == nil {
		err = s.move(ctx, r, empty, false, always)
	}
	return cmp.Or(s.Err(), storeError(err))
}

// readVariables reads the spec's variables back from the pod, through a new kernel. Code
// in the pod can still change the answer, so that is checked like any other input.
func readVariables(ctx context.Context, p *pod, id string, names []string) (map[string]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	quoted, _ := json.Marshal(names) // strings always encode
	var printed strings.Builder
	execution := cellar.Execution{
		Kernel: "reset " + id, // no caller's kernel has a space in its name
		Code:   fmt.Sprintf("import json, os\nprint(json.dumps({name: os.environ[name] for name in %s}))", quoted),
		Output: func(output cellar.Output) {
			if output.Kind == cellar.OutputStdout && printed.Len() < maxVariablesJSON {
				printed.WriteString(output.Text)
			}
		},
	}
	_, err := p.Execute(ctx, execution)
	_ = p.Control(ctx, execution.Kernel, cellar.KernelClose)
	variables, ok := parseVariables(printed.String(), names)
	if err != nil || !ok {
		return nil, errors.New("cannot reset or save the sandbox, as its environment variables cannot be read back: close it and make another")
	}
	return variables, nil
}

// parseVariables takes from a guest's report only the given names, and only values that a spec could have had.
func parseVariables(report string, names []string) (variables map[string]string, ok bool) {
	if json.Unmarshal([]byte(report), &variables) != nil {
		return nil, false
	}
	maps.DeleteFunc(variables, func(name, _ string) bool { return !slices.Contains(names, name) })
	return variables, len(variables) == len(names) && cellar.Spec{Env: variables}.Validate() == nil
}
