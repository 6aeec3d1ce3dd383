package e2b

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const maxForks = 100

type snapshotDescription struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func describeSnapshot(snapshot cellar.Snapshot) snapshotDescription {
	if snapshot.Name == "" {
		return snapshotDescription{snapshot.ID, []string{}}
	}
	return snapshotDescription{snapshot.ID, []string{snapshot.Name}}
}

// snapshotName drops the tag that E2B gives a name without one.
func snapshotName(name string) string { return strings.TrimSuffix(name, ":default") }

func isCalled(snapshot cellar.Snapshot, name string) bool {
	name = snapshotName(name)
	return name != "" && (snapshot.ID == name || snapshot.Name == name)
}

func createSnapshot(c *call) error {
	var request struct {
		memoryRequest
		Name string `json:"name"`
	}
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	} else if err := request.check(); err != nil {
		return err
	}
	name := snapshotName(request.Name)
	if _, taken := c.environmentOf(name); taken && name != "" {
		return api.Invalid.Errorf("%q is the name of a template: give the snapshot another", name)
	}
	snapshot, err := c.sandbox.Snapshot(c.Ctx, name)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, describeSnapshot(snapshot))
}

func listSnapshots(c *call) error {
	q, err := parseListQuery(c.Request.URL.Query(), maxPage)
	if err != nil {
		return err
	}
	all, err := c.Tenant.Manager.Snapshots(c.Ctx)
	if err != nil {
		return err
	}
	if q.direction < 0 {
		slices.Reverse(all)
	}
	sandbox, name := c.Query("sandboxID"), c.Query("name")
	page := []snapshotDescription{}
	var last position
	for _, snapshot := range all {
		at := position{snapshot.Created.UnixNano(), snapshot.ID}
		if !q.reaches(at) || sandbox != "" && snapshot.Sandbox != sandbox || name != "" && !isCalled(snapshot, name) {
			continue
		}
		if len(page) == q.limit {
			c.Writer.Header().Set("X-Next-Token", last.String())
			break
		}
		page, last = append(page, describeSnapshot(snapshot)), at
	}
	return c.reply(http.StatusOK, page)
}

// deleteSnapshot deletes all that have the name, which to E2B are builds of one template.
func deleteSnapshot(c *call) error {
	name := snapshotName(c.Request.PathValue("snapshot"))
	if _, isTemplate := c.environmentOf(name); isTemplate {
		return errTemplates
	}
	err := c.Tenant.Manager.DeleteSnapshot(c.Ctx, name)
	if err != nil {
		return err
	}
	for err == nil {
		err = c.Tenant.Manager.DeleteSnapshot(c.Ctx, name)
	}
	if !errors.Is(err, cellar.ErrNoSnapshot) {
		return err
	}
	return c.NoContent()
}

func forkSandbox(c *call) error {
	request := struct {
		timeoutRequest
		Count int `json:"count"`
	}{Count: 1}
	if err := c.decode(web.SmallBody, &request); err != nil {
		return err
	} else if request.Count < 1 || request.Count > maxForks {
		return api.Invalid.Errorf("cannot make %d forks: ask for 1 to %d", request.Count, maxForks)
	}
	timeout, err := c.timeout(request.Timeout)
	if err != nil {
		return err
	}
	forks, err := c.sandbox.Fork(c.Ctx, request.Count)
	if err != nil {
		return err
	}
	var made []event
	for _, fork := range forks {
		c.sandbox, c.session = fork, c.adapter.sessionOf(c.Tenant, fork)
		if err := c.endAfter(timeout); err != nil {
			for _, fork := range forks {
				err = errors.Join(err, fork.Close())
			}
			return err
		}
		made = append(made, event{"sandbox": c.describeWithTokens()})
	}
	return c.reply(http.StatusCreated, made)
}
