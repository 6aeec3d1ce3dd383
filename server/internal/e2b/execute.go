package e2b

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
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
	env[folderVariable] = kernelFolder(c.tenant.Manager, target.Cwd)
	if target == defaultContext {
		c.session.atHome.Store(true)
	}

	s := c.openStream("application/x-ndjson", nil, line(event{"type": "keepalive"}))
	lines := &lineGatherer{send: func(output cellar.Output) {
		s.sendBy(func(w io.Writer) error { return writeLine(w, eventOf(output)) })
	}}
	result, err := c.sandbox.Kernel(target.ID).Run(s.ctx, request.Code, cellar.WithEnv(env), cellar.WithOutput(lines.add))
	lines.flush()
	if err != nil || result.Status != cellar.StatusOK {
		// To the SDKs, an answer that ends cleanly is a cell that ended in a live sandbox.
		if gone := c.gone(); gone != nil {
			return errors.Join(gone, s.close())
		}
	}
	if err != nil { // the status has left, so this goes as the cell's error
		return s.close(line(errorEvent("SandboxError", err.Error(), "")), endOfExecution)
	}
	return s.close(closingLines(result)...)
}

// kernelFolder returns cwd as the kernel is to find it. Without isolation, /home/user stands for a folder elsewhere.
func kernelFolder(manager *cellar.Manager, cwd string) string {
	if rest, below := strings.CutPrefix(cwd+"/", home+"/"); below && !manager.Capabilities().Has(cellar.FeatureIsolation) {
		return "~/" + rest
	}
	return cwd
}
