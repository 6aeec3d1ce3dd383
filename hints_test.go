package cellar_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func raised(name, message string) cellar.Result {
	return cellar.Result{Error: &cellar.Exception{Name: name, Message: message, Traceback: name + ": " + message}}
}

func TestHints(t *testing.T) {
	pip, api := cellar.Network{PackageIndex: true}, cellar.Network{Allow: []string{"api.example"}}
	restored := func(recovery cellar.Recovery) cellar.Result {
		return cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateRestored, ExitCode: new(139), Recovery: &recovery}
	}
	for name, c := range map[string]struct {
		result     cellar.Result
		network    cellar.Network
		unisolated bool
		want       []string // none: no hint at all
	}{
		"an ordinary error":              {result: raised("KeyError", "'a'")},
		"a cause that was caught":        {result: cellar.Result{Stderr: "No module named 'scipy'"}},
		"a missing package":              {result: raised("ModuleNotFoundError", "No module named 'sklearn'"), want: []string{"--with scikit-learn", "--allow-pip"}},
		"one that pip can get":           {result: raised("ModuleNotFoundError", "No module named 'cv2'"), network: pip, want: []string{"%pip install opencv-python-headless"}},
		"a missing submodule":            {result: raised("ModuleNotFoundError", "No module named 'scipy.misc'"), want: []string{"scipy is installed"}},
		"an optional dependency":         {result: raised("ImportError", "Missing optional dependency 'xlrd'."), want: []string{"--with xlrd"}},
		"a name that is a shell command": {result: raised("ModuleNotFoundError", "No module named 'a; rm b'")},
		"pip with no index":              {result: cellar.Result{Stderr: "No matching distribution found for x"}, want: []string{"--allow-pip"}},
		"pip with one":                   {result: cellar.Result{Stderr: "No matching distribution found for x"}, network: pip},
		"input":                          {result: raised("EOFError", "EOF when reading a line"), want: []string{"input()"}},
		"an empty pickle":                {result: raised("EOFError", "Ran out of input")},
		"no network":                     {result: raised("URLError", "Temporary failure in name resolution"), want: []string{"no network", "--allow-net"}},
		"a raw socket":                   {result: raised("OSError", "Network is unreachable"), network: api, want: []string{"proxy", "api.example"}},
		"the host's own network":         {result: raised("URLError", "Temporary failure in name resolution"), unisolated: true},
		"curl":                           {result: cellar.Result{Stderr: "curl: (6) Could not resolve host: x"}, want: []string{"no network"}},
		"a refusal":                      {result: cellar.Result{RefusedHosts: []string{"other.example:443"}}, network: api, want: []string{"other.example:443", "api.example"}},
		"a full disk":                    {result: raised("OSError", "No space left on device"), want: []string{"1 GiB"}},
		"a read-only place":              {result: raised("OSError", "Read-only file system"), want: []string{"/tmp"}},
		"threads":                        {result: raised("RuntimeError", "can't start new thread"), want: []string{"256 processes"}},
		"memory":                         {result: cellar.Result{Status: cellar.StatusOutOfMemory}, want: []string{"2 GiB"}},
		"a restore": {
			result: restored(cellar.Recovery{AfterCell: 3, Missing: []string{"a socket"}}),
			want:   []string{"segmentation fault", "after cell 3", "not rolled back", "a socket"},
		},
		"a loss": {
			result: cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateLost, ExitCode: new(3), Recovery: &cellar.Recovery{Reason: "threads"}},
			want:   []string{"code 3", "restored: threads", "lost"},
		},
		"the back end's own": {result: cellar.Result{Status: cellar.StatusOutOfMemory, Hint: strings.Repeat("own ", 9999)}, want: []string{"own own"}},
	} {
		t.Run(name, func(t *testing.T) {
			fake := &cellartest.Fake{}
			if c.unisolated {
				fake.Features = []cellar.Feature{cellar.FeatureState}
			}
			hint := rigOn(t, fake, fake, cellar.Config{Spec: cellar.Spec{Network: c.network}}).answer(c.result).Hint
			if wantParts(t, hint, c.want...); c.want == nil && hint != "" || len(hint) > 4096 {
				t.Errorf("got the hint %.200q, of %d bytes", hint, len(hint))
			}
		})
	}
}

func TestARestoreNamesTheCellsThatItLost(t *testing.T) {
	r := newRig(t, cellar.Config{})
	crash := cellar.Result{Status: cellar.StatusCrashed, State: cellar.StateRestored, Recovery: &cellar.Recovery{AfterCell: 1}}
	r.run("key", "")
	wantParts(t, r.answer(crash).Hint, "after cell 1; files")
	wantParts(t, r.answer(crash).Hint, "what cell 2 did")
	wantParts(t, r.answer(crash).Hint, "what cells 2 to 3 did")
}

func TestHintsNameOnlyFlagsThatTheBackEndTakes(t *testing.T) {
	failures := []cellar.Result{raised("ModuleNotFoundError", "No module named 'scipy'"), raised("OSError", "Network is unreachable"), {Stderr: "No matching distribution found"}}
	for extra, want := range map[cellar.Feature]string{
		cellar.FeatureFiles: "", cellar.FeaturePackages: "--with --with", cellar.FeatureNetwork: "--allow-pip --allow-net --allow-pip",
	} {
		fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureState, cellar.FeatureIsolation, extra}}
		r := rigOn(t, fake, fake, cellar.Config{})
		var hints string
		for _, failure := range failures {
			hints += r.answer(failure).Hint
		}
		wantParts(t, hints, "scipy is not installed", "no network", "package index")
		wantEqual(t, "the flags with "+string(extra), strings.Join(regexp.MustCompile(`--[a-z-]+`).FindAllString(hints, -1), " "), want)
	}
}
