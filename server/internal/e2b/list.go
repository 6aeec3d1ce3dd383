package e2b

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

const maxPage = 100

// position is a place in the order of creation. It outlasts the sandbox that was there.
type position struct {
	created int64
	id      string
}

func positionOf(info cellar.Info) position { return position{info.Created.UnixNano(), info.ID} }

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.created, other.created), cmp.Compare(p.id, other.id))
}

func (p position) String() string { return fmt.Sprintf("%d-%s", p.created, p.id) }

// listQuery picks sandboxes and a page of them.
type listQuery struct {
	metadata     map[string]string
	template     string
	states       []string // or none, for all
	startedAfter time.Time
	direction    int // 1 is oldest first, and -1 newest
	after        *position
	limit        int
}

func parseListQuery(values url.Values, most int) (*listQuery, error) {
	q := &listQuery{template: values.Get("template"), direction: -1, limit: most}
	malformed := func(name, fix string) error {
		return api.Invalid.Errorf("%s is %.80q: give %s", name, values.Get(name), fix)
	}
	var err error
	if q.metadata, err = parseMetadataFilter(values.Get("metadata")); err != nil {
		return nil, malformed("metadata", "percent-encoded pairs such as user=ann&app=chat")
	}
	q.states = strings.FieldsFunc(strings.Join(values["state"], ","), func(r rune) bool { return r == ',' })
	if text := values.Get("startedAfter"); text != "" {
		if q.startedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return nil, malformed("startedAfter", "a time such as 2026-01-05T10:00:00Z")
		}
	}
	if order := values.Get("order"); order == "asc" {
		q.direction = 1
	} else if order != "" && order != "desc" {
		return nil, malformed("order", "asc or desc")
	}
	if text := values.Get("limit"); text != "" {
		if q.limit, err = strconv.Atoi(text); err != nil || q.limit < 1 {
			return nil, malformed("limit", "a whole number, 1 or more")
		}
		q.limit = min(q.limit, most)
	}
	if token := values.Get("nextToken"); token != "" {
		created, id, _ := strings.Cut(token, "-")
		q.after = &position{id: id}
		if q.after.created, err = strconv.ParseInt(created, 10, 64); err != nil {
			return nil, malformed("nextToken", "the one that came with the last page")
		}
	}
	return q, nil
}

// parseMetadataFilter reads a query string whose names and values the SDKs have encoded once more.
func parseMetadataFilter(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	filter := map[string]string{}
	for name := range pairs {
		filter[unescaped(name)] = unescaped(pairs.Get(name))
	}
	return filter, err
}

func unescaped(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func (q *listQuery) matches(info cellar.Info, listed description) bool {
	for name, wanted := range q.metadata {
		if value, has := listed.Metadata[name]; !has || value != wanted {
			return false
		}
	}
	return (len(q.states) == 0 || slices.Contains(q.states, listed.State)) && !info.Created.Before(q.startedAfter) && q.reaches(positionOf(info))
}

// reaches reports whether a position comes after the last page.
func (q *listQuery) reaches(p position) bool {
	return q.after == nil || p.compare(*q.after) == q.direction
}

func listAll(c *call) error  { return c.list(math.MaxInt) }
func listPage(c *call) error { return c.list(maxPage) }

func (c *call) list(most int) error {
	q, err := parseListQuery(c.Request.URL.Query(), most)
	if err != nil {
		return err
	}
	infos, err := c.Tenant.Manager.List(c.Ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(infos, func(a, b cellar.Info) int { return q.direction * positionOf(a).compare(positionOf(b)) })
	environment, known := c.environmentOf(q.template)
	page := []description{}
	var last position
	for _, info := range infos {
		listed := describe(info)
		if !q.matches(info, listed) || q.template != "" && (!known || info.Environment != environment) {
			continue
		}
		if len(page) == q.limit {
			c.Writer.Header().Set("X-Next-Token", last.String())
			break
		}
		page, last = append(page, listed), positionOf(info)
	}
	return c.reply(http.StatusOK, page)
}
