package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/python/pysig"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/terminal"
)

// Facts is what is true of a sandbox, for telling a model.
type Facts struct {
	Capabilities cellar.Capabilities
	Spec         cellar.Spec
	// Runtime gives the Python version and the packages, where they are known.
	Runtime cellar.Runtime
	// Files lists the workspace.
	Files []cellar.FileInfo
	// SavesArtifacts says that the caller keeps images and files for the user, as [SaveArtifacts] does.
	SavesArtifacts bool
}

// ManagerFacts describes the sandboxes that a manager makes by default, without
// making one. Their packages are unknown until Runtime is filled in.
func ManagerFacts(manager *cellar.Manager) Facts {
	return Facts{Capabilities: manager.Capabilities(), Spec: manager.Spec()}
}

// SandboxFacts describes one of a manager's sandboxes as it is now. What the
// sandbox cannot tell is left out.
func SandboxFacts(ctx context.Context, manager *cellar.Manager, sandbox *cellar.Sandbox) Facts {
	facts := Facts{Capabilities: manager.Capabilities(), Spec: sandbox.Spec()}
	facts.Runtime, _ = sandbox.Inspect(ctx)
	facts.Files, _ = sandbox.ListFiles(ctx, ".", 2)
	return facts
}

// Tools defines run_python and, if there is a shell, run_shell. Where the back
// end keeps no state, it defines python_exec alone.
func (f Facts) Tools() []Tool {
	if !f.Capabilities.Has(cellar.FeatureState) {
		return []Tool{f.execTool("")}
	}
	tools := []Tool{newTool(ToolRunPython, "Run Python code and return its output. "+f.Describe(), "code", "The Python source to run.")}
	if f.Capabilities.Has(cellar.FeatureShell) {
		installing := ""
		if f.Spec.Network.PackageIndex || f.Spec.Network.Enabled() || !f.Capabilities.ClosesNetwork() {
			installing = "installing packages and "
		}
		description := sentences(
			"Run a shell command in the same sandbox as run_python, with the same network.",
			"Use it for "+installing+"inspecting files, and run_python for computing.",
			"Each command starts afresh, in run_python's first working directory: cd and exported variables do not carry over.",
			fmt.Sprintf("A command may take %gs.", f.Spec.Limits.ShellTimeout.Seconds()))
		tools = append(tools, newTool(ToolRunShell, description, "command", "The command line to run."))
	}
	return tools
}

// ExecTool defines python_exec, which [PythonExec] carries out.
func (f Facts) ExecTool() Tool {
	if f.SavesArtifacts {
		return f.execTool("")
	}
	return f.execTool("Charts reach neither you nor the user.")
}

func (f Facts) execTool(charts string) Tool {
	description := sentences("Run a Python program and return what it prints.", charts, f.describeStateless())
	return newTool(ToolPythonExec, description, "code", "The whole Python program.")
}

// Describe tells a model how code runs in the sandbox. It is the body of
// run_python's description, and suits an instruction too.
func (f Facts) Describe() string {
	if !f.Capabilities.Has(cellar.FeatureState) {
		return f.describeStateless()
	}
	recovery := ""
	if f.Capabilities.Has(cellar.FeatureRecovery) && !f.Spec.NoRecovery {
		recovery = "If Python crashes, the result says whether the variables were restored."
	}
	if f.Capabilities.Has(cellar.FeatureKernels) {
		recovery = sentences(recovery, "`%restart` starts Python afresh, and keeps the files.")
	}
	return joinLines(sentences(
		"It works like a notebook: variables, imports and files persist from one run to the next, and the value of the last expression is shown.",
		f.saving(), f.limits(), recovery, f.network(), f.secrets(), f.installing()), f.contents())
}

func (f Facts) describeStateless() string {
	return joinLines(sentences(
		"Each run starts in a new sandbox: no variable, import or written file persists, so send a whole program and print what you need.",
		f.saving(), f.limits(), f.network(), f.secrets()), f.contents())
}

func (f Facts) saving() string {
	if !f.SavesArtifacts {
		return ""
	}
	return "Charts that you show and files that you write in the working directory are saved for the user."
}

func (f Facts) limits() string {
	memory := ""
	if f.Capabilities.Has(cellar.FeatureMemoryLimit) {
		memory = " and " + bytesize.Format(f.Spec.Limits.Memory) + " of memory"
	}
	return fmt.Sprintf("A run may take %gs%s. There is no standard input, and long output is cut in the middle.", f.Spec.Limits.Timeout.Seconds(), memory)
}

func (f Facts) network() string {
	network := f.Spec.Network
	hosts := slices.Concat(network.Allow, network.AllowPrivate)
	switch {
	case !f.Capabilities.ClosesNetwork():
		return "The code is not isolated from the machine that it runs on, and has that machine's network."
	case slices.Contains(network.Allow, "*"):
		return "The network reaches any public host by HTTP and HTTPS" + labelled(", and also ", list(network.AllowPrivate, 0)) + "."
	case len(hosts) > 0:
		return "The network reaches only these hosts, by HTTP and HTTPS: " + list(hosts, 0) + "."
	case network.PackageIndex, network.NPM:
		return "There is no network access, except to the package index."
	}
	return "There is no network access."
}

func (f Facts) secrets() string {
	var names []string
	for _, secret := range f.Spec.Secrets {
		if secret.Header == "" {
			names = append(names, secret.Name+" for "+strings.Join(secret.Hosts, " and "))
		}
	}
	return sentenceAbout("These environment variables stand for credentials, and work as they are in the headers of requests to their hosts: ", names)
}

func (f Facts) installing() string {
	if f.Spec.Network.NPM {
		return sentences(f.installingByPip(), "`npm install NAME` works, where npm is installed.")
	}
	return f.installingByPip()
}

func (f Facts) installingByPip() string {
	network := f.Spec.Network
	switch {
	case !f.Capabilities.ClosesNetwork():
		return ""
	case network.PackageIndex, slices.Contains(network.Allow, "*"):
		return "`%pip install NAME` adds a package, which can be imported at once."
	case len(network.Allow)+len(network.AllowPrivate) > 0:
		return "pip works only if its index is one of those hosts."
	}
	return "pip cannot download packages, so use what is installed."
}

func (f Facts) contents() string {
	var files, mounts []string
	var found cellar.Result
	for _, file := range f.Files {
		if file.Type == cellar.TypeFile && !isHidden(file.Path) {
			found.Files = append(found.Files, cellar.File{Path: file.Path, Size: file.Size})
		}
	}
	own, _ := OwnFiles(&found)
	for _, file := range own {
		files = append(files, nameAndSize(file.Path, file.Size))
	}
	for _, mount := range f.Spec.Mounts {
		name := quoteName(mount.Guest)
		if mount.ReadOnly {
			name += " (read-only)"
		}
		mounts = append(mounts, name)
	}
	return joinLines(f.packages(), labelled("Files in the working directory: ", list(files, 0)), labelled("Mounted: ", list(mounts, 0)), f.functions())
}

// wellKnown packages come after the operator's own, so that a long list does not lose them.
var wellKnown = strings.Fields(`numpy pandas matplotlib scipy scikit-learn polars pyarrow duckdb seaborn plotly altair
	statsmodels sympy openpyxl xlrd pillow requests httpx beautifulsoup4 lxml networkx torch xgboost`)

func (f Facts) packages() string {
	if f.Runtime.Python == "" && len(f.Runtime.Packages) == 0 {
		return ""
	}
	var asked, known, rest []string
	wanted := map[string]bool{}
	for _, requirement := range f.Capabilities.Packages[f.Spec.Environment] {
		wanted[packageName(requirement)] = true
	}
	for _, requirement := range f.Runtime.Packages {
		switch name, text := packageName(requirement), terminal.Line(clipped(requirement, 100)); {
		case wanted[name]:
			asked = append(asked, text)
		case slices.Contains(wellKnown, name):
			known = append(known, text)
		default:
			rest = append(rest, text)
		}
	}
	python := "Python" + labelled(" ", terminal.Line(clipped(f.Runtime.Python, 64)))
	if len(f.Runtime.Packages) == 0 {
		return python + ", with the standard library only."
	}
	return python + ", with these packages: " + listUpTo(max(maxListed, len(asked)), slices.Concat(asked, known, rest), 0)
}

// packageName returns the name in a requirement, in the one spelling that PEP 503 gives it.
func packageName(requirement string) string {
	requirement = strings.ToLower(strings.TrimSpace(requirement))
	if end := strings.IndexAny(requirement, " [(<>=!~;@"); end >= 0 {
		requirement = requirement[:end]
	}
	return strings.Join(strings.FieldsFunc(requirement, func(r rune) bool { return strings.ContainsRune("-_.", r) }), "-")
}

func (f Facts) functions() string {
	var lines []string
	tools := ""
	for _, function := range f.Spec.Functions {
		if function.Name == pysig.ToolsFunction {
			tools = function.Description
		} else {
			lines = append(lines, "- "+function.Signature()+labelled(": ", function.Description))
		}
	}
	const intro = "These functions are already defined; call them from Python without importing them. They take and return JSON values:\n"
	return joinLines(labelled(intro, joinLines(lines...)), tools)
}

func sentences(pieces ...string) string { return joinWith(" ", pieces) }
