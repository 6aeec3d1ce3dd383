package boot

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/python/pyenv"
)

// Environment is a [cellar.Environment] whose interpreter and packages are on this host.
type Environment struct {
	*pyenv.Env
	Preload []string
	// optional says that the operator did not ask for these preloads.
	optional bool
	env      map[string]string

	mu    sync.Mutex
	index *egress.Index
}

// Environments holds a back end's environments by name. The default's is "".
type Environments map[string]*Environment

// Resolve finds each environment's interpreter, and installs its packages.
func Resolve(ctx context.Context, standard cellar.Environment, named map[string]cellar.Environment, progress io.Writer) (Environments, error) {
	all := map[string]cellar.Environment{"": standard}
	maps.Copy(all, named)
	environments := Environments{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		environment, err := resolve(ctx, all[name], progress)
		if err != nil && name != "" {
			err = fmt.Errorf("environment %q: %w", name, err)
		}
		if err != nil {
			return nil, err
		}
		environments[name] = environment
	}
	return environments, nil
}

// Packages returns the value for Capabilities.Packages.
func Packages(standard cellar.Environment, named map[string]cellar.Environment) map[string][]string {
	packages := map[string][]string{"": standard.Packages}
	for name, environment := range named {
		packages[name] = environment.Packages
	}
	maps.DeleteFunc(packages, func(_ string, list []string) bool { return len(list) == 0 })
	return packages
}

// CheckEnvironment refuses malformed modules and variables.
func CheckEnvironment(wanted cellar.Environment) error {
	foreign := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '.' }
	for _, module := range wanted.Preload {
		if module == "" || strings.ContainsFunc(module, foreign) {
			return fmt.Errorf("%w: cannot preload %q: give a module's name as in an import, such as scipy.stats", cellar.ErrInvalid, module)
		}
	}
	for name, value := range wanted.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return fmt.Errorf("%w: variable %q is malformed: a name has no = and neither name nor value has a NUL", cellar.ErrInvalid, name)
		}
	}
	return nil
}

func resolve(ctx context.Context, wanted cellar.Environment, progress io.Writer) (*Environment, error) {
	if wanted.Image != "" || wanted.Dockerfile != "" {
		return nil, fmt.Errorf("%w: this back end runs the host's Python, not an image: use backend/docker", cellar.ErrUnsupported)
	}
	if err := CheckEnvironment(wanted); err != nil {
		return nil, err
	}
	python, err := pyenv.Resolve(ctx, pyenv.Request{Python: wanted.Python, Packages: wanted.Packages, WithIPython: true, Progress: progress})
	if err != nil {
		return nil, err
	}
	preload := wanted.Preload
	if preload == nil {
		preload = slices.DeleteFunc([]string{"numpy", "pandas", "matplotlib"}, func(module string) bool { return !python.Has(module) })
	}
	return &Environment{Env: python, Preload: append([]string{}, preload...), optional: wanted.Preload == nil, env: maps.Clone(wanted.Env)}, nil
}

// WithFewerPreloads returns what to try after a start has failed, and the module that it leaves
// out. It returns nil if the operator named the modules, or none is left.
func (e *Environment) WithFewerPreloads(failure error) (*Environment, string) {
	if !e.optional || len(e.Preload) == 0 {
		return nil, ""
	}
	// pandas imports the most libraries that may be to blame, and the others import NumPy.
	suspects := slices.DeleteFunc([]string{"pandas", "matplotlib", "numpy"}, func(module string) bool { return !slices.Contains(e.Preload, module) })
	named := slices.IndexFunc(suspects, func(module string) bool { return strings.HasPrefix(failure.Error(), "cannot preload "+module+":") })
	blamed := suspects[max(named, 0)]
	rest := slices.DeleteFunc(slices.Clone(e.Preload), func(module string) bool { return module == blamed })
	return &Environment{Env: e.Env, Preload: rest, optional: true, env: e.env}, blamed
}

// Preloading returns the same environment with other preloaded modules.
func (e *Environment) Preloading(modules []string) *Environment {
	return &Environment{Env: e.Env, Preload: modules, env: e.env}
}

// Pick returns the environment that a spec names. The default's name is "".
func Pick[E any](environments map[string]E, name string) (E, error) {
	environment, known := environments[name]
	if !known {
		return environment, fmt.Errorf("%w: there is no environment %.64q: name one of %q, or none",
			cellar.ErrInvalid, name, slices.Sorted(maps.Keys(environments))[1:])
	}
	return environment, nil
}

// Variables returns all that a guest starts with: ours, then the back end's, then the operator's. None is the host's.
func (e *Environment) Variables(backend map[string]string) map[string]string {
	variables := map[string]string{
		"LANG": "C.UTF-8", "PYTHONUTF8": "1", "TERM": "dumb", "PAGER": "cat", "MPLBACKEND": "Agg",
		// A child's output is kept at a timeout, and no cache lands among the user's files.
		"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1",
		"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1", "PIP_NO_INPUT": "1", "PIP_PROGRESS_BAR": "off",
		// A thread started at import would be missing from every fork.
		"JE_ARROW_MALLOC_CONF": "background_thread:false",
	}
	if layer := backend["VIRTUAL_ENV"]; layer != "" {
		variables["GIT_CONFIG_SYSTEM"] = layer + "/gitconfig" // from cellar_guest/layer.py
	}
	maps.Copy(variables, backend)
	maps.Copy(variables, e.env)
	return variables
}

// PackageIndex returns the host's index if the network allows it, and otherwise nil.
func (e *Environment) PackageIndex(ctx context.Context, network cellar.Network) (*egress.Index, error) {
	if !network.PackageIndex {
		return nil, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.index == nil {
		index, err := e.Index(ctx)
		if err != nil {
			return nil, err
		}
		e.index = (*egress.Index)(&index)
	}
	return e.index, nil
}
