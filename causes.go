package cellar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/cellar/cellar/internal/bytesize"
)

// evidenceSize is how much of the end of a traceback or of stderr is searched for a cause.
const evidenceSize = 16 << 10

// distributions maps the modules whose package goes by another name.
var distributions = map[string]string{
	"Bio": "biopython", "Crypto": "pycryptodome", "OpenSSL": "pyOpenSSL", "PIL": "pillow", "bs4": "beautifulsoup4",
	"cv2": "opencv-python-headless", "dateutil": "python-dateutil", "docx": "python-docx", "dotenv": "python-dotenv",
	"fitz": "pymupdf", "jwt": "pyjwt", "pptx": "python-pptx", "skimage": "scikit-image", "sklearn": "scikit-learn",
	"yaml": "pyyaml",
}

// causeHint recognises failures that the sandbox itself caused, which a
// traceback alone would send a model to debug in vain.
func (c *circumstances) causeHint(result *Result) string {
	if len(result.RefusedHosts) > 0 {
		return fmt.Sprintf("The sandbox refused to connect to %s. %s Only the operator can allow more (--allow-net HOST, or --allow-private HOST:PORT for a private address).",
			strings.Join(result.RefusedHosts, ", "), c.reach())
	}
	evidence := tail(result.Stderr)
	if c.isolated && !c.spec.Network.PackageIndex && containsAny(evidence, "No matching distribution found", "Could not find a version that satisfies") {
		return "pip cannot reach a package index from this sandbox. " + operatorAdds("PACKAGE")
	}
	switch {
	case result.Error != nil:
		evidence = tail(result.Error.Traceback) + tail(result.Error.Message)
	case result.Status == StatusOK && !strings.Contains(evidence, "Could not resolve host"): // `!curl` raises nothing
		return ""
	}
	limits := &c.spec.Limits
	switch module := missingModule(result, evidence); {
	case module != "":
		return c.missingPackageHint(module)
	case result.Error != nil && result.Error.Name == "EOFError" && containsAny(evidence, "when reading a line", "getpass"):
		return "There is no user to answer input(): put the value in the code."
	case !c.isolated:
		return ""
	case containsAny(evidence, "Temporary failure in name resolution", "Name or service not known", "Network is unreachable", "Could not resolve host", "gaierror"):
		return c.reach() + " Work with the files that are here, or ask the user for the data."
	case containsAny(evidence, "No space left on device", "File too large"):
		return fmt.Sprintf("The sandbox's disk is full (the limit is %s): remove files, or write less.", bytesize.Format(limits.Disk))
	case strings.Contains(evidence, "Read-only file system"):
		return "That place is read-only: write in the working directory or in /tmp."
	case containsAny(evidence, "can't start new thread", "fork: Resource temporarily unavailable", "fork: retry") ||
		strings.Contains(evidence, "[Errno 11]") && strings.Contains(evidence, "fork"):
		return fmt.Sprintf("The sandbox is at its limit of %d processes and threads: use fewer, and end those that are done.", limits.Processes)
	}
	return ""
}

// reach says what the sandbox's network allows.
func (c *circumstances) reach() string {
	network := c.spec.Network
	hosts := slices.Concat(network.Allow, network.AllowPrivate)
	if network.PackageIndex {
		hosts = append(hosts, "the package index (by pip)")
	}
	if len(hosts) == 0 {
		return "This sandbox has no network; the operator can allow hosts with --allow-net."
	}
	return "Its network is HTTP and HTTPS only, through the proxy in $HTTPS_PROXY, to: " + strings.Join(hosts, ", ") + "."
}

func (c *circumstances) missingPackageHint(module string) string {
	top, _, nested := strings.Cut(module, ".")
	if nested { // the top-level package was found
		return fmt.Sprintf("%s is installed but has no module %s: check the name against the installed version.", top, module)
	}
	name := cmp.Or(distributions[module], module)
	if c.spec.Network.PackageIndex || !c.isolated {
		return fmt.Sprintf("%s is not installed. Run `%%pip install %s` and import it again.", module, name)
	}
	return fmt.Sprintf("%s is not installed, and pip has no package index here. %s", module, operatorAdds(name))
}

func operatorAdds(name string) string {
	return fmt.Sprintf("Use what is installed, or ask the operator to add it (--with %s) or to allow pip (--allow-pip).", name)
}

// missingModule returns the module whose absence ended the code, or "".
func missingModule(result *Result, evidence string) string {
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
