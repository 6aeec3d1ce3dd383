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
	"time"

	"github.com/cellar/cellar"
)

// maxVariablesJSON holds a spec's 64 KiB of variables at JSON's worst spelling.
const maxVariablesJSON = 1 << 20

// Reset moves the sandbox to a new pod, where other processes follow it. The
// old pod goes last, so a reset that fails loses nothing.
func (s *sandbox) Reset(ctx context.Context) error {
	defer s.use()()
	cluster := s.backend.cluster
	r, err := cluster.checkRecord(ctx, s.lease, s.id)
	if err != nil {
		return s.learn(err)
	}
	spec := r.spec(s.functions)
	if spec.Env, err = s.variables(ctx, r.Variables); err != nil {
		return err
	}
	made, err := s.backend.obtain(ctx, spec)
	if err != nil {
		return err
	}
	if err := s.lockPod(ctx); err != nil {
		return errors.Join(err, made.Close(ctx))
	}
	defer func() { <-s.podLock }()

	ctx = context.WithoutCancel(ctx) // from here, stopping would leave it half done
	var replaced string
	r, err = cluster.updateRecord(ctx, s.lease, s.id, func(r *record) {
		replaced, r.pod, r.used = r.pod, made.name, time.Now()
		r.Python = s.backend.environments[r.Environment].Python
	})
	if err != nil {
		cluster.log.Removal(made.Close(ctx))
		return s.learn(err)
	}
	old := s.current.Load()
	s.adopt(made)
	cluster.log.Removal(old.Close(ctx)) // the sweep tries again
	if old.name != replaced {
		cluster.log.Removal(cluster.removePod(ctx, replaced))
	}
	return s.backend.assign(ctx, made, r)
}

// variables reads the spec's variables back from the pod, through a new kernel. Code
// in the pod can still change the answer, so that is checked like any other input.
func (s *sandbox) variables(ctx context.Context, names []string) (map[string]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	quoted, _ := json.Marshal(names) // strings always encode
	var printed strings.Builder
	execution := cellar.Execution{
		Kernel: "reset:" + s.id,
		Code:   fmt.Sprintf("import json, os\nprint(json.dumps({name: os.environ[name] for name in %s}))", quoted),
		Output: func(output cellar.Output) {
			if output.Kind == cellar.OutputStdout && printed.Len() < maxVariablesJSON {
				printed.WriteString(output.Text)
			}
		},
	}
	_, err := s.Execute(ctx, execution)
	_ = s.Control(ctx, execution.Kernel, cellar.KernelClose)
	variables, ok := parseVariables(printed.String(), names)
	if err != nil || !ok {
		return nil, cmp.Or(s.Err(), errors.New("cannot reset the sandbox, as its environment variables cannot be read back: close it and make another"))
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
