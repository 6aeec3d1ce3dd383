package console

import (
	"cmp"
	"net/http"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// Nothing in this file counts as use of a sandbox, so watching renews no TTL.

const filesPageSize = 1000

// clock lets the page go by the server's time, and tell that the server has restarted.
type clock struct {
	Now     time.Time `json:"now"`
	Started time.Time `json:"started"`
}

func (c *console) clock() clock { return clock{time.Now(), c.started} }

// watchAccount leaves out each sandbox's part, which the page does not show.
func watchAccount(x *web.Exchange) error {
	account := x.Tenant.Manager.Account()
	account.Sandboxes = nil
	return x.Reply(http.StatusOK, api.AccountOf(account))
}

type watchedSandbox struct {
	clock
	Sandbox api.Sandbox     `json:"sandbox"`
	Usage   usage           `json:"usage"`
	History *historyChanges `json:"history,omitempty"`
}

func (c *console) watchSandbox(x *web.Exchange, sandbox *cellar.Sandbox) error {
	after, err := x.Count("after", 0)
	if err != nil {
		return err
	}
	usage := c.meter.read(x.Ctx, x.Tenant.Manager, sandbox.ID())[0]
	return x.Reply(http.StatusOK, watchedSandbox{
		clock: c.clock(), Sandbox: api.SandboxOf(sandbox.Info()), Usage: usage,
		History: c.history.since(x.Tenant.Name, sandbox.ID(), int64(after)),
	})
}

// home is where a sandbox's own client works, and so where the console does.
type home struct {
	Folder string `json:"folder"`
	// KernelDir starts the kernel there, if it is not there yet.
	KernelDir string `json:"kernel_dir,omitempty"`
	// History says that a call will be recorded.
	History bool `json:"history"`
}

func (c *console) findHome(x *web.Exchange, sandbox *cellar.Sandbox) error {
	folder, kernelDir := c.home(x.Tenant.Manager, sandbox)
	return x.Reply(http.StatusOK, home{cmp.Or(folder, "."), kernelDir, c.history != nil})
}

type watchedFolder struct {
	paging
	Files []cellar.FileInfo `json:"files"`
}

// watchFolder lists folders before files.
func watchFolder(x *web.Exchange, sandbox *cellar.Sandbox) error {
	page, err := x.Count("page", 0)
	if err != nil {
		return err
	}
	entries, err := sandbox.Peek().ListFiles(x.Ctx, cmp.Or(x.Query("path"), "."), 1)
	if err != nil {
		return err
	}
	folders, files := []cellar.FileInfo{}, []cellar.FileInfo{}
	for _, entry := range entries {
		if entry.Type == cellar.TypeDirectory {
			folders = append(folders, entry)
		} else {
			files = append(files, entry)
		}
	}
	shown, paging := pageOf(append(folders, files...), page, filesPageSize)
	return x.Reply(http.StatusOK, watchedFolder{paging, shown})
}

func watchFile(x *web.Exchange, sandbox *cellar.Sandbox) error {
	return x.Download(sandbox.Peek(), x.Request.PathValue("path"))
}
