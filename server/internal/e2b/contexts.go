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

// maxContexts is a sandbox's limit on kernels.
const maxContexts = 32

// codeContext is a kernel, whose name is the id.
type codeContext struct {
	ID       string          `json:"id"`
	Language cellar.Language `json:"language"`
	Cwd      string          `json:"cwd"`
}

var defaultContext = defaultContextOf(cellar.Python)

func defaultContextOf(language cellar.Language) codeContext {
	return codeContext{language.Kernel(""), language, home}
}

func parseLanguage(name string) (cellar.Language, error) {
	language, err := cellar.ParseLanguage(name)
	if err != nil {
		return "", notOffered(fmt.Sprintf("the language %.40q", name), "use python, javascript, typescript, bash or r, and run other programs as commands")
	}
	return language, nil
}

func createContext(c *call) error {
	var request codeContext
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	}
	language, err := parseLanguage(string(request.Language))
	if err != nil {
		return err
	}
	if len(request.Cwd) > maxPathSize || strings.ContainsRune(request.Cwd, 0) {
		return api.Invalid.Errorf("cwd is malformed: give at most %d bytes, with no NUL", maxPathSize)
	}
	made := codeContext{language.Kernel(strings.ToLower(rand.Text())), language, absolute(request.Cwd)}
	if err := c.changeNotes(func(n *notes) error {
		if n.Contexts = append(n.Contexts, made); len(n.Contexts) >= maxContexts { // the default one counts too
			return api.Full.Errorf("the sandbox already has %d contexts: remove one, or reuse it", maxContexts)
		}
		return nil
	}); err != nil {
		return err
	}
	return c.reply(http.StatusOK, made)
}

func hasID(id string) func(codeContext) bool {
	return func(each codeContext) bool { return each.ID == id }
}

// allContexts also has the kernels that Cellar's own API has started.
func (c *call) allContexts() ([]codeContext, error) {
	notes, err := c.readNotes()
	if err != nil {
		return nil, err
	}
	runtime, err := c.sandbox.Inspect(c.Ctx)
	contexts := []codeContext{defaultContext}
	if c.Tenant.Manager.Capabilities().Has(cellar.FeatureLanguages) { // E2B lists that one from the start too
		contexts = append(contexts, defaultContextOf(cellar.JavaScript))
	}
	contexts = append(contexts, notes.Contexts...)
	for _, kernel := range runtime.Kernels {
		if !slices.ContainsFunc(contexts, hasID(kernel)) {
			contexts = append(contexts, codeContext{kernel, c.sandbox.Kernel(kernel).Language(), home})
		}
	}
	return contexts, err
}

func (c *call) findContext(id string) (found codeContext, err error) {
	if usual := defaultContextOf(c.sandbox.Kernel(id).Language()); id == usual.ID {
		return usual, nil
	}
	notes, err := c.readNotes()
	if err != nil {
		return found, err
	}
	contexts := notes.Contexts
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

// removeContext only empties a default context, which is always there.
func removeContext(c *call) error {
	found, err := c.findContext(c.Request.PathValue("context"))
	if err != nil {
		return err
	}
	if err := c.sandbox.Kernel(found.ID).Close(c.Ctx); err != nil {
		return err
	}
	if found != defaultContext {
		if err := c.changeNotes(func(n *notes) error {
			n.Contexts = slices.DeleteFunc(n.Contexts, hasID(found.ID))
			return nil
		}); err != nil {
			return err
		}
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
