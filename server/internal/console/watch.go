package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// Nothing in this file counts as use of a sandbox, so watching renews no TTL.

const (
	pageSize      = 25
	maxShownFiles = 1000
)

type watchedList struct {
	Now       time.Time    `json:"now"`
	Total     int          `json:"total"`
	Matched   int          `json:"matched"`
	Page      int          `json:"page"`
	PageSize  int          `json:"page_size"`
	Sandboxes []watchedRow `json:"sandboxes"`
	// History says that the rows know what is running.
	History bool `json:"history"`
}

type watchedRow struct {
	ID         string        `json:"id"`
	Key        string        `json:"key,omitempty"`
	Created    time.Time     `json:"created"`
	Expires    time.Time     `json:"expires"`
	Running    int           `json:"running,omitempty"`
	LastStatus cellar.Status `json:"last_status,omitempty"`
	Usage      usage         `json:"usage"`
}

// watchSandboxes gives one page of the list, newest first, and measures only those on it.
func (c *console) watchSandboxes(x *web.Exchange) error {
	page, err := x.Count("page", 0)
	if err != nil {
		return err
	}
	infos, err := x.Tenant.Manager.List(x.Ctx)
	if err != nil {
		return err
	}
	filter, onlyRunning := strings.ToLower(strings.TrimSpace(x.Query("filter"))), x.Query("running") != ""
	rows := []watchedRow{}
	for _, info := range slices.Backward(infos) {
		running, last := c.history.activity(x.Tenant.Name, info.ID)
		if (running > 0 || !onlyRunning) && mentions(&info, filter) {
			rows = append(rows, watchedRow{ID: info.ID, Key: info.Key, Created: info.Created, Expires: info.Expires, Running: running, LastStatus: last})
		}
	}
	list := watchedList{Total: len(infos), Matched: len(rows), Page: min(page, max(0, len(rows)-1)/pageSize), PageSize: pageSize}
	rows = rows[list.Page*pageSize:]
	list.Sandboxes = rows[:min(len(rows), pageSize)]
	ids := make([]string, len(list.Sandboxes))
	for i, row := range list.Sandboxes {
		ids[i] = row.ID
	}
	for i, usage := range c.meter.read(x.Ctx, x.Tenant.Manager, ids...) {
		list.Sandboxes[i].Usage = usage
	}
	list.Now, list.History = time.Now(), c.history != nil
	return x.Reply(http.StatusOK, list)
}

func mentions(info *cellar.Info, lower string) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), lower) }
	if has(info.ID) || has(info.Key) || has(info.Environment) {
		return true
	}
	for name, value := range info.Metadata {
		if has(name + "=" + value) {
			return true
		}
	}
	return false
}

type watchedSandbox struct {
	Now     time.Time       `json:"now"`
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
		Now: time.Now(), Sandbox: api.SandboxOf(sandbox.Info()), Usage: usage,
		History: c.history.since(x.Tenant.Name, sandbox.ID(), int64(after)),
	})
}

// home is where a sandbox's own client works, and so where the console does.
type home struct {
	Folder string `json:"folder"`
	// KernelDir starts the kernel there, if it is not there yet.
	KernelDir string `json:"kernel_dir,omitempty"`
}

func (c *console) findHome(x *web.Exchange, sandbox *cellar.Sandbox) error {
	folder, kernelDir := c.home(x.Tenant.Manager, sandbox)
	return x.Reply(http.StatusOK, home{cmp.Or(folder, "."), kernelDir})
}

type watchedFolder struct {
	Files   []cellar.FileInfo `json:"files"`
	Omitted int               `json:"omitted"`
}

// watchFolder lists folders before files.
func watchFolder(x *web.Exchange, sandbox *cellar.Sandbox) error {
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
	shown := min(len(entries), maxShownFiles)
	return x.Reply(http.StatusOK, watchedFolder{Files: append(folders, files...)[:shown], Omitted: len(entries) - shown})
}

func watchFile(x *web.Exchange, sandbox *cellar.Sandbox) error {
	return x.Download(sandbox.Peek(), x.Request.PathValue("path"))
}
