package e2b

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	python = "python"
	// maxContexts is a sandbox's limit on kernels.
	maxContexts = 32
)

// codeContext is a kernel, whose name is the id.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

var defaultContext = codeContext{cellar.DefaultKernel, python, home}

func checkLanguage(language string) error {
	if language = strings.TrimSpace(language); language != "" && !strings.EqualFold(language, python) {
		return notOffered(fmt.Sprintf("the language %.40q", language), "cells are Python; run other programs as commands")
	}
	return nil
}

func createContext(c *call) error {
	var request codeContext
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	}
	if err := checkLanguage(request.Language); err != nil {
		return err
	}
	if len(request.Cwd) > maxPathSize || strings.ContainsRune(request.Cwd, 0) {
		return api.Invalid.Errorf("cwd is malformed: give at most %d bytes, with no NUL", maxPathSize)
	}
	made := codeContext{strings.ToLower(rand.Text()), python, absolute(request.Cwd)}
	if !c.session.addContext(made) {
		return api.Full.Errorf("the sandbox already has %d contexts: remove one, or reuse it", maxContexts)
	}
	return c.reply(http.StatusOK, made)
}

func (s *session) addContext(added codeContext) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.contexts) >= maxContexts {
		return false
	}
	s.contexts = append(s.contexts, added)
	return true
}

func (s *session) knownContexts() []codeContext {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.contexts)
}

func hasID(id string) func(codeContext) bool {
	return func(each codeContext) bool { return each.ID == id }
}

// allContexts also has the kernels that another process, or Cellar's own API, has started.
func (c *call) allContexts() ([]codeContext, error) {
	runtime, err := c.sandbox.Inspect(c.Ctx)
	contexts := c.session.knownContexts()
	for _, kernel := range runtime.Kernels {
		if !slices.ContainsFunc(contexts, hasID(kernel)) {
			contexts = append(contexts, codeContext{kernel, python, home})
		}
	}
	return contexts, err
}

func (c *call) findContext(id string) (found codeContext, err error) {
	contexts := c.session.knownContexts()
	if !slices.ContainsFunc(contexts, hasID(id)) {
		if contexts, err = c.allContexts(); err != nil {
			return found, err
		}
	}
	if at := slices.IndexFunc(contexts, hasID(id)); at >= 0 {
		return contexts[at], nil
	}
	return found, api.NotRunning.Errorf("there is no context %.64q: it was removed, or never made", id)
}

func listContexts(c *call) error {
	contexts, err := c.allContexts()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, contexts)
}

// removeContext only empties the default context, which is always there.
func removeContext(c *call) error {
	found, err := c.findContext(c.Request.PathValue("context"))
	if err != nil {
		return err
	}
	if err := c.sandbox.Kernel(found.ID).Close(c.Ctx); err != nil {
		return err
	}
	if found != defaultContext {
		c.session.mu.Lock()
		c.session.contexts = slices.DeleteFunc(c.session.contexts, hasID(found.ID))
		c.session.mu.Unlock()
	}
	return c.NoContent()
}

func restartContext(c *call) error {
	found, err := c.findContext(c.Request.PathValue("context"))
	if err != nil {
		return err
	}
	if err := c.sandbox.Kernel(found.ID).Restart(c.Ctx); err != nil {
		return err
	}
	return c.NoContent()
}
