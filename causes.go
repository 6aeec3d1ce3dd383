package cellar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/cellar/cellar/internal/text/bytesize"
)

// evidenceSize is how much of the end of a traceback or of stderr is searched for a cause.
const evidenceSize = 16 << 10

// distributions maps the modules whose package goes by another name.
var distributions = map[string]string{
	"Bio": "biopython", "Crypto": "pycryptodome", "OpenSSL": "pyOpenSSL", "PIL": "pillow", "bs4": "beautifulsoup4",
	"cv2": "opencv-python-headless", "dateutil": "python-dateutil", "docx": "python-docx", "dotenv": "python-dotenv",
	"fitz": "pymupdf", "jwt": "pyjwt", "pptx": "python-pptx", "skimage": "scikit-image", "sklearn": "scikit-learn",
	"yaml": "pyyaml", "pkg_resources": "setuptools", "distutils": "setuptools", "fpdf": "fpdf2", "mpl_toolkits": "matplotlib",
	"pylab": "matplotlib", "umap": "umap-learn", "imblearn": "imbalanced-learn", "pywt": "PyWavelets", "odf": "odfpy",
	"psycopg2": "psycopg2-binary", "serial": "pyserial", "attr": "attrs", "git": "GitPython", "z3": "z3-solver",
}

const noScreen = "There is no screen here, so no window can open. Draw with matplotlib's default back end or write a file: both come back."

// notPackages has the modules for which installing a package of that name is the wrong advice.
var notPackages = map[string]string{
	"tkinter": noScreen, "_tkinter": noScreen, "turtle": noScreen,
	"google":       "No google.* package is installed, and this is not Colab: the user's files are in the working directory.",
	"google.colab": "This is not Colab: the user's files are in the working directory.",
	"nest_asyncio": "nest_asyncio is not needed: await works at the top level, and asyncio.run in a cell that does not await.",
}

// habits has, by exception and part of its message, the advice for what works in other notebooks.
var habits = []struct{ name, message, hint string }{
	{"RuntimeError", "no running event loop", "The event loop runs only in a cell that awaits, and between cells: add a top-level await, or use asyncio.get_event_loop()."},
	{"RuntimeError", "no current event loop", "Use await at the top level, or asyncio.run."},
	{"RuntimeError", "cannot be called from a running event loop", "The event loop is running already: use await instead."},
	{"NameError", "'__file__'", "A cell has no file: use paths relative to the working directory."},
	{"NameError", "'get_ipython'", "That needs the package ipython. Without it, use !command for the shell, and display() to show a value."},
	{"AttributeError", "object has no attribute 'kernel'", "To restart the kernel, run %restart."},
	{"NameError", "'dbutils'", "This is not Databricks: use Python's own file functions, and %restart to restart the kernel."},
	{"TclError", "no display name", noScreen},
	{"ImportError", "interactive framework", noScreen},
	{"RuntimeError", "aleido", noChrome},
	{"ValueError", "aleido", noChrome},
	{"FileNotFoundError", "'/mnt/data", elsewhere},
	{"FileNotFoundError", "'/content/", elsewhere},
	{"OSError", "directory: '/mnt/data", elsewhere},
}

// noChrome answers plotly's advice to install kaleido, which needs a browser.
const noChrome = "plotly cannot make pictures here: use fig.write_html, or draw with matplotlib for a PNG."

const elsewhere = "The user's files are in the working directory, and new ones belong there too: use a relative path, and os.listdir() to see them."

// causeHint recognises failures that the sandbox itself caused, which a
// traceback alone would send a model to debug in vain.
func (c *resultFacts) causeHint(result *Result) string {
	for _, secret := range c.spec.Secrets {
		if secret.Value == "" && len(result.RefusedHosts) > 0 && slices.ContainsFunc(secret.Hosts, func(host string) bool { return strings.HasPrefix(result.RefusedHosts[0], host) }) {
			return fmt.Sprintf("The secret %s has had no value since a restart, so a request that uses it is refused. The application must give it again.", secret.Name)
		}
	}
	if len(result.RefusedHosts) > 0 {
		return fmt.Sprintf("The sandbox refused to connect to %s. %s Only the operator can allow more (--allow-net HOST, or --allow-private HOST:PORT for a private address).",
			strings.Join(result.RefusedHosts, ", "), c.reach())
	}
	evidence := tail(result.Stderr)
	if c.backend.ClosesNetwork() && !c.spec.Network.PackageIndex && containsAny(evidence, "No matching distribution found", "Could not find a version that satisfies") {
		return "pip cannot reach a package index from this sandbox. " + c.operatorAdds("PACKAGE")
	}
	if c.backend.ClosesNetwork() && c.backend.Has(FeatureNetwork) && !c.spec.Network.NPM && containsAny(evidence, "npm error code EAI_AGAIN", "npm ERR! code EAI_AGAIN", "npm error code ENOTFOUND", "npm ERR! code ENOTFOUND") {
		return "npm cannot reach a registry from this sandbox. Use what is installed, or ask the operator to allow npm (--allow-npm)."
	}
	if c.backend.ClosesNetwork() && containsAny(evidence, "sudo: command not found", "sudo: not found", "conda: command not found", "/var/lib/dpkg/lock", "/var/lib/apt/lists") {
		return "System packages cannot be installed in this sandbox: use the programs and Python packages that are here."
	}
	if containsAny(evidence, "Process Spawn", "Process ForkServer", "in spawn_main") && strings.Contains(evidence, "'__main__'") {
		return "Spawned workers cannot see what cells define: use multiprocessing's default start method, which is fork here."
	}
	switch {
	case result.Error != nil:
		for _, habit := range habits {
			if result.Error.Name == habit.name && strings.Contains(tail(result.Error.Message), habit.message) {
				return habit.hint
			}
		}
		evidence = tail(result.Error.Traceback) + tail(result.Error.Message)
	case result.Status == StatusOK:
		// `!curl` raises nothing, and a download is often wrapped in a try that prints the error.
		if c.backend.ClosesNetwork() && (containsAny(evidence, noName...) || containsAny(tail(result.Stdout), noName...)) {
			return c.offlineHint()
		}
		return ""
	}
	limits := &c.spec.Limits
	switch module := missingModule(result, evidence); {
	case module != "":
		return c.missingPackageHint(module)
	case result.Error != nil && result.Error.Name == "EOFError" && containsAny(evidence, "when reading a line", "getpass"):
		return "There is no user to answer input(): put the value in the code."
	case !c.backend.ClosesNetwork():
		return ""
	case containsAny(evidence, noName...) || containsAny(evidence, "Temporary failure in name resolution", "Name or service not known", "Network is unreachable", "gaierror"):
		return c.offlineHint()
	case result.ServerFull: // no limit of the sandbox's is to blame
	case containsAny(evidence, "No space left on device", "File too large"):
		return "The sandbox's disk is full" + c.limit(FeatureDiskLimit, bytesize.Format(limits.Disk)) + ": remove files, or write less."
	case strings.Contains(evidence, "Read-only file system"):
		return "That place is read-only: write in the working directory or in /tmp."
	case containsAny(evidence, "can't start new thread", "fork: Resource temporarily unavailable", "fork: retry") ||
		strings.Contains(evidence, "[Errno 11]") && strings.Contains(evidence, "fork"):
		return "The sandbox can start no more processes or threads" + c.limit(FeatureProcessLimit, fmt.Sprint(limits.Processes, " processes")) + ": use fewer, and end those that are done."
	}
	return ""
}

// noName is how Python and curl report a failed look-up. The numbers keep most logs that a cell prints from matching.
var noName = []string{"[Errno -2] Name or service not known", "[Errno -3] Temporary failure in name resolution", "Could not resolve host"}

func (c *resultFacts) offlineHint() string {
	return c.reach() + " Work with the files that are here, or ask the user for the data."
}

// reach says what the sandbox's network allows.
func (c *resultFacts) reach() string {
	network := c.spec.Network
	hosts := slices.Concat(network.Allow, network.AllowPrivate)
	if network.PackageIndex {
		hosts = append(hosts, "the package index (by pip)")
	}
	if network.NPM {
		hosts = append(hosts, "the npm registry (by npm)")
	}
	if len(hosts) == 0 && !c.backend.Has(FeatureNetwork) {
		return "This sandbox has no network."
	} else if len(hosts) == 0 {
		return "This sandbox has no network; the operator can allow hosts with --allow-net."
	}
	return "Its network is HTTP and HTTPS only, through the proxy in $HTTPS_PROXY, to: " + strings.Join(hosts, ", ") + "."
}

func (c *resultFacts) missingPackageHint(module string) string {
	if hint, ok := notPackages[module]; ok {
		return hint
	}
	top, _, nested := strings.Cut(module, ".")
	if nested && top == "IPython" {
		return "That needs the package ipython, in a version that has it. Without the package, only IPython.display is offered."
	}
	if nested { // the top-level package was found
		return fmt.Sprintf("%s is installed but has no module %s: check the name against the installed version.", top, module)
	}
	name := cmp.Or(distributions[module], module)
	if c.spec.Network.PackageIndex || !c.backend.ClosesNetwork() {
		return fmt.Sprintf("%s is not installed. Run `%%pip install %s` and import it again.", module, name)
	}
	return fmt.Sprintf("%s is not installed, and pip has no package index here. %s", module, c.operatorAdds(name))
}

// operatorAdds names only the flags that the back end takes.
func (c *resultFacts) operatorAdds(name string) string {
	var ways []string
	if c.backend.Has(FeaturePackages) {
		ways = append(ways, "to add it (--with "+name+")")
	}
	if c.backend.Has(FeatureNetwork) {
		ways = append(ways, "to allow pip (--allow-pip)")
	}
	if len(ways) == 0 {
		return "Use what is installed."
	}
	return "Use what is installed, or ask the operator " + strings.Join(ways, " or ") + "."
}

// missingModule returns the module whose absence ended the code, or "".
func missingModule(result *Result, evidence string) string {
	if strings.Contains(evidence, "accessor requires jinja2") { // pandas raises an AttributeError
		return "jinja2"
	}
	if result.Error != nil && result.Error.Name != "ModuleNotFoundError" && result.Error.Name != "ImportError" {
		return ""
	}
	for _, opening := range []string{"No module named '", "Missing optional dependency '"} {
		if start := strings.LastIndex(evidence, opening); start >= 0 {
			name, _, _ := strings.Cut(evidence[start+len(opening):], "'")
			foreign := func(r rune) bool {
				return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
			}
			if len(name) <= 100 && !strings.ContainsFunc(name, foreign) {
				return name
			}
		}
	}
	return ""
}

func tail(text string) string { return text[max(0, len(text)-evidenceSize):] }

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
