package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const pageSize = 25

// paging says which part of a longer list an answer holds.
type paging struct {
	Matched  int `json:"matched"`
	Page     int `json:"page"`
	PageSize int `json:"page_size"`
}

// pageOf gives the last page for one that is past the end.
func pageOf[T any](all []T, page, size int) ([]T, paging) {
	page = min(page, max(0, len(all)-1)/size)
	return all[page*size : min(len(all), (page+1)*size)], paging{len(all), page, size}
}

type watchedList struct {
	clock
	paging
	Total     int          `json:"total"`
	Sandboxes []watchedRow `json:"sandboxes"`
	// History says that the rows know what is running.
	History bool `json:"history"`
}

type watchedRow struct {
	ID         string        `json:"id"`
	Key        string        `json:"key,omitempty"`
	Created    time.Time     `json:"created"`
	Expires    time.Time     `json:"expires"`
	Paused     bool          `json:"paused,omitempty"`
	Running    int           `json:"running,omitempty"`
	LastStatus cellar.Status `json:"last_status,omitempty"`
	Usage      usage         `json:"usage"`
}

// orders puts the largest first. Idle sandboxes go by their CPU time so far, so that they do not trade places at every reading.
var orders = map[string]func(a, b watchedRow) int{
	"memory": func(a, b watchedRow) int { return cmp.Compare(b.Usage.MemoryBytes, a.Usage.MemoryBytes) },
	"cpu": func(a, b watchedRow) int {
		return cmp.Or(cmp.Compare(b.Usage.percent(), a.Usage.percent()), cmp.Compare(b.Usage.CPUSeconds, a.Usage.CPUSeconds))
	},
}

// watchSandboxes gives one page of the list. It measures only that page, unless the order needs them all.
func (c *console) watchSandboxes(x *web.Exchange) error {
	page, err := x.Count("page", 0)
	if err != nil {
		return err
	}
	order := orders[x.Query("sort")]
	if order == nil && x.Query("sort") != "" {
		return api.Invalid.Errorf("sort is %.40q: give memory or cpu, or leave it out for the newest first", x.Query("sort"))
	}
	filter, err := parseFilter(x.Query("filter"))
	if err != nil {
		return err
	}
	infos, err := x.Tenant.Manager.List(x.Ctx)
	if err != nil {
		return err
	}
	rows, onlyRunning := []watchedRow{}, x.Query("running") != ""
	for _, info := range slices.Backward(infos) {
		running, last := c.history.activity(x.Tenant.Name, info.ID)
		if (running > 0 || !onlyRunning) && filter.matches(&info) {
			rows = append(rows, watchedRow{
				ID: info.ID, Key: info.Key, Created: info.Created, Expires: info.Expires, Paused: info.Paused, Running: running, LastStatus: last,
			})
		}
	}
	if order != nil {
		c.measureRows(x, rows)
		slices.SortStableFunc(rows, order)
	}
	list := watchedList{Total: len(infos), History: c.history != nil}
	if list.Sandboxes, list.paging = pageOf(rows, page, pageSize); order == nil {
		c.measureRows(x, list.Sandboxes)
	}
	list.clock = c.clock()
	return x.Reply(http.StatusOK, list)
}

// measureRows leaves out paused sandboxes, which hold nothing and may be very many.
func (c *console) measureRows(x *web.Exchange, rows []watchedRow) {
	var ids []string
	var places []*usage
	for i, row := range rows {
		if !row.Paused {
			ids, places = append(ids, row.ID), append(places, &rows[i].Usage)
		}
	}
	for i, usage := range c.meter.read(x.Ctx, x.Tenant.Manager, ids...) {
		*places[i] = usage
	}
}
