package e2b

import (
	"cmp"
	"io"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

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
	language, err := parseLanguage(request.Language)
	if err != nil {
		return err
	}
	target, err := c.findContext(cmp.Or(request.ContextID, language.Kernel("")))
	if err != nil {
		return err
	}
	options := []cellar.Option{cellar.WithEnv(request.EnvVars), c.Reserve()}
	if folder := kernelFolder(c.Tenant.Manager, target.Cwd); folder != "" {
		options = append(options, cellar.WithKernelDir(folder), cellar.WithJSONForms())
	}
	if target == defaultContext {
		c.session.atHome.Store(true)
	}

	s := c.OpenStream("application/x-ndjson", line(event{"type": "keepalive"}))
	defer s.Stop()
	_ = s.Send(web.Bytes()) // the SDKs wait only briefly for the header
	lines := &lineGatherer{send: func(output cellar.Output) {
		_ = s.Send(func(w io.Writer) error { return writeLine(w, eventOf(output)) })
	}}
	result, err := c.sandbox.Kernel(target.ID).Run(s.Ctx, request.Code, append(options, cellar.WithOutput(lines.add))...)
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

// kernelFolder returns cwd as a kernel is to find it, or "" if the back end cannot start one in a folder.
func kernelFolder(manager *cellar.Manager, cwd string) string {
	capabilities := manager.Capabilities()
	switch rest, below := strings.CutPrefix(cwd+"/", home+"/"); {
	case !capabilities.Has(cellar.FeatureKernelOptions):
		return ""
	case below && !capabilities.Has(cellar.FeatureIsolation): // /home/user stands for a folder elsewhere
		return "~/" + rest
	}
	return cwd
}
