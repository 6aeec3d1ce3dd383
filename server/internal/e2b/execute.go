package e2b

import (
	"cmp"
	"io"
	"maps"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// folderVariable tells the guest's kernel/e2b.py that a cell is E2B's, and where its kernel starts.
const folderVariable = "CELLAR_E2B_FOLDER"

type executeRequest struct {
	Code      string            `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
}

// execute runs a cell. The SDKs never send its timeout: they hang up, which interrupts it.
func execute(c *call) error {
	var request executeRequest
	if err := c.decode(c.codeBody(), &request); err != nil {
		return err
	}
	if request.ContextID != "" && request.Language != "" {
		return api.Invalid.Errorf("the request has both a context and a language: give one of them")
	}
	if err := checkLanguage(request.Language); err != nil {
		return err
	}
	target, err := c.findContext(cmp.Or(request.ContextID, defaultContext.ID))
	if err != nil {
		return err
	}
	env := map[string]string{}
	maps.Copy(env, request.EnvVars)
	env[folderVariable] = kernelFolder(c.Tenant.Manager, target.Cwd)
	if target == defaultContext {
		c.session.atHome.Store(true)
	}

	s := c.OpenStream("application/x-ndjson", line(event{"type": "keepalive"}))
	defer s.Stop()
	_ = s.Send(web.Bytes()) // the SDKs wait only briefly for the header
	lines := &lineGatherer{send: func(output cellar.Output) {
		_ = s.Send(func(w io.Writer) error { return writeLine(w, eventOf(output)) })
	}}
	result, err := c.sandbox.Kernel(target.ID).Run(s.Ctx, request.Code, cellar.WithEnv(env), cellar.WithOutput(lines.add))
	lines.flush()
	if err != nil || result.Status != cellar.StatusOK {
		// To the SDKs, an answer that ends cleanly is a cell that ended in a live sandbox.
		if gone := c.gone(); gone != nil {
			return gone
		}
	}
	if err != nil { // the status has left, so this goes as the cell's error
		return s.Finish(web.Bytes(line(errorEvent("SandboxError", err.Error(), "")), endOfExecution))
	}
	return s.Finish(web.Bytes(closingLines(result)...))
}

// kernelFolder returns cwd as the kernel is to find it. Without isolation, /home/user stands for a folder elsewhere.
func kernelFolder(manager *cellar.Manager, cwd string) string {
	if rest, below := strings.CutPrefix(cwd+"/", home+"/"); below && !manager.Capabilities().Has(cellar.FeatureIsolation) {
		return "~/" + rest
	}
	return cwd
}
