package server

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/peek"
)

// Nothing in this file counts as use of a sandbox, so watching renews no TTL.

const (
	consolePageSize = 25
	maxShownFiles   = 1000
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
func watchSandboxes(x *exchange, _ nothing) (watchedList, error) {
	page, err := x.count("page", 0)
	if err != nil {
		return watchedList{}, err
	}
	infos, err := x.account.Manager.List(x.ctx)
	if err != nil {
		return watchedList{}, err
	}
	filter, onlyRunning := strings.ToLower(strings.TrimSpace(x.query("filter"))), x.query("running") != ""
	rows := []watchedRow{}
	for _, info := range slices.Backward(infos) {
		running, last := x.server.config.History.activity(x.account.Name, info.ID)
		if (running > 0 || !onlyRunning) && mentions(&info, filter) {
			rows = append(rows, watchedRow{ID: info.ID, Key: info.Key, Created: info.Created, Expires: info.Expires, Running: running, LastStatus: last})
		}
	}
	list := watchedList{Total: len(infos), Matched: len(rows), Page: min(page, max(0, len(rows)-1)/consolePageSize), PageSize: consolePageSize}
	rows = rows[list.Page*consolePageSize:]
	list.Sandboxes = rows[:min(len(rows), consolePageSize)]
	ids := make([]string, len(list.Sandboxes))
	for i, row := range list.Sandboxes {
		ids[i] = row.ID
	}
	for i, usage := range x.account.meter.read(x.ctx, ids...) {
		list.Sandboxes[i].Usage = usage
	}
	list.Now, list.History = time.Now(), x.server.config.History != nil
	return list, nil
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

func watchSandbox(x *exchange, sandbox *cellar.Sandbox, _ nothing) (watchedSandbox, error) {
	after, err := x.count("after", 0)
	if err != nil {
		return watchedSandbox{}, err
	}
	usage := x.account.meter.read(x.ctx, sandbox.ID())[0]
	return watchedSandbox{
		Now: time.Now(), Sandbox: api.SandboxOf(sandbox.Info()), Usage: usage,
		History: x.server.config.History.since(x.account.Name, sandbox.ID(), int64(after)),
	}, nil
}

// home is where a sandbox's own client works, and so where the console does.
type home struct {
	Folder string `json:"folder"`
	// CellEnv starts the kernel there, if it is not there yet.
	CellEnv map[string]string `json:"cell_env,omitempty"`
}

func findHome(x *exchange, sandbox *cellar.Sandbox, _ nothing) (home, error) {
	folder, cellEnv := x.server.e2b.Home(sandbox)
	return home{cmp.Or(folder, "."), cellEnv}, nil
}

type watchedFolder struct {
	Files   []cellar.FileInfo `json:"files"`
	Omitted int               `json:"omitted"`
}

// watchFolder lists folders before files.
func watchFolder(x *exchange, sandbox *cellar.Sandbox, _ nothing) (watchedFolder, error) {
	entries, err := sandbox.ListFiles(peek.Context(x.ctx), cmp.Or(x.query("path"), "."), 1)
	folders, files := []cellar.FileInfo{}, []cellar.FileInfo{}
	for _, entry := range entries {
		if entry.Type == cellar.TypeDirectory {
			folders = append(folders, entry)
		} else {
			files = append(files, entry)
		}
	}
	shown := min(len(entries), maxShownFiles)
	return watchedFolder{Files: append(folders, files...)[:shown], Omitted: len(entries) - shown}, err
}

func watchFile(x *exchange) error {
	x.ctx = peek.Context(x.ctx)
	return readFile(x)
}
