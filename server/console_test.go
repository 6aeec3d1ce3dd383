package server

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

type watchedList struct {
	Total, Matched, Page int
	Sandboxes            []struct {
		ID, Key string
		Usage   struct {
			MemoryBytes int64    `json:"memory_bytes"`
			CPUShare    *float64 `json:"cpu_share"`
		}
	}
}

func TestThePageIsPublicAndHoldsNoData(t *testing.T) {
	r := newRig(t, withHistory)
	empty := r.as("").do("GET /", "").is(200, "<title>Cellar</title>")
	r.do("POST "+r.sandbox(`{"key":"k"}`)+"/run", `{"code":"1"}`).is(200)
	if r.do("GET /", "").body != empty.body {
		t.Error("the page depends on the token or on the sandboxes")
	}
	policy := empty.header.Get("Content-Security-Policy")
	for _, rule := range []string{"default-src 'none';", " script-src 'self';", " frame-ancestors 'none';", " frame-src 'none';", " form-action 'none';"} {
		if !strings.Contains(policy, rule) {
			t.Errorf("the policy %q lacks %q", policy, rule)
		}
	}
	files, err := fs.Glob(os.DirFS("internal/console/page"), "*.*")
	must(t, err)
	for _, file := range append(files, "lib/xterm.js", "lib/xterm.css") {
		if header := r.as("").do("GET /console/assets/"+file, "").is(200).header; header.Get("Content-Type") == "" || header.Get("Content-Security-Policy") != policy {
			t.Errorf("%s is sent with %v", file, header)
		}
	}
	r.as("").do("GET /console/assets/absent.js", "").fails(404, api.NoRoute)
	r.as("").do("GET /", "", "Host", "rebound.example").fails(403, api.Forbidden)
}

func TestTheConsoleShowsATenantOnlyItsOwn(t *testing.T) {
	r := newRig(t, withHistory)
	sandbox := r.sandbox(`{"key":"hers"}`)
	r.do("PUT "+sandbox+"/files/a.txt", "hers").is(204)
	r.do("POST "+sandbox+"/run", `{"code":"hers"}`).is(200)
	for path, part := range map[string]string{"": `"code":"hers"`, "/files": "a.txt", "/files/a.txt": "hers"} {
		request := "GET " + watched(sandbox) + path
		r.do(request, "").is(200, part)
		r.as("").do(request, "").fails(401, api.Unauthorized)
		r.as("bob-token").do(request, "").fails(404, api.NotFound)
	}
	r.do("GET /console/sandboxes", "").is(200, "hers")
	r.as("").do("GET /console/sandboxes", "").fails(401, api.Unauthorized)
	r.as("bob-token").do("GET /console/sandboxes", "").is(200, `"total":0`, `"sandboxes":[]`)
}

func TestWatchingRenewsNoTTL(t *testing.T) {
	r := newRig(t, withHistory)
	sandbox := r.sandbox("")
	r.do("PUT "+sandbox+"/files/a.txt", "a").is(204)
	expires := func() time.Time { return parse[api.Sandbox](t, r.do("GET "+sandbox, "").is(200).body).Expires }
	before := expires()
	for _, path := range []string{"/console/sandboxes?sort=cpu", "/console/usage", watched(sandbox), sandbox + "/runtime", watched(sandbox) + "/files", watched(sandbox) + "/files/a.txt"} {
		r.do("GET "+path, "").is(200)
		if !expires().Equal(before) {
			t.Fatalf("%s renewed the TTL", path)
		}
	}
	r.do("GET "+sandbox+"/files", "").is(200)
	if !expires().After(before) {
		t.Fatal("the API's own listing did not renew the TTL, so this test shows nothing")
	}
}

// measured is a back end that counts how often its sandboxes are measured. That of the key "stuck" never answers,
// "thread-7" holds the most memory, and "thread-8" uses the most CPU.
type measured struct {
	cellar.Backend
	count atomic.Int64
}

type measuredInstance struct {
	cellar.Instance
	backend *measured
	key     string
}

func (m *measured) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	instance, err := m.Backend.Create(ctx, request)
	return &measuredInstance{instance, m, request.Key}, err
}

func (i *measuredInstance) Usage(ctx context.Context) (cellar.Usage, error) {
	count := i.backend.count.Add(1)
	switch i.key {
	case "stuck":
		<-ctx.Done()
	case "thread-7":
		return cellar.Usage{Memory: 5678}, nil
	case "thread-8":
		count *= 1000
	}
	return cellar.Usage{Memory: 1234, CPUTime: time.Duration(count) * time.Second}, ctx.Err()
}

func TestTheListMeasuresOnlyItsPageUnlessSorted(t *testing.T) {
	backend := &measured{}
	r := newRig(t, func(s *setup) { backend.Backend, s.backend = s.backend, backend })
	for i := range 999 {
		_, _, err := r.manager().Open(t.Context(), fmt.Sprint("thread-", i), cellar.Spec{Metadata: map[string]string{"User": fmt.Sprint(i % 100)}})
		must(t, err)
	}
	r.sandbox(`{"key":"stuck"}`)
	list := func(query string) watchedList {
		return parse[watchedList](t, r.do("GET /console/sandboxes?"+query, "").is(200).body)
	}
	first := list("")
	if first.Total != 1000 || len(first.Sandboxes) != 25 || first.Sandboxes[0].Key != "stuck" || first.Sandboxes[0].Usage.MemoryBytes != 0 {
		t.Fatalf("got %+v", first)
	}
	eventually(t, "the page is measured", func() bool { return backend.count.Load() == 25 })
	eventually(t, "the others have figures", func() bool {
		usage := list("").Sandboxes[1].Usage
		return usage.MemoryBytes == 1234 && usage.CPUShare != nil && *usage.CPUShare > 0
	})
	if last := list("page=99"); last.Page != 39 || last.Sandboxes[24].Key != "thread-0" {
		t.Errorf("past the end, got %+v", last)
	}
	for filter, want := range map[string]int{
		"THREAD-99": 10, first.Sandboxes[3].ID: 1, "absent": 0, "user=4": 10, "user=4 thread-10": 1, "user=4 user=5": 0, "key=thread-9": 1,
		`"user=4`: 10, `"user=4 thread-10"`: 0, "state=paused": 0, "state=running stuck": 1,
	} {
		if got := list("filter=" + url.QueryEscape(filter)); got.Matched != want || len(got.Sandboxes) != want {
			t.Errorf("%s matches %d, want %d", filter, got.Matched, want)
		}
	}
	for _, query := range []string{"page=-1", "sort=name", "filter=" + strings.Repeat("a", 1025)} {
		r.do("GET /console/sandboxes?"+query, "").fails(400, api.Invalid)
	}
	for order, key := range map[string]string{"memory": "thread-7", "cpu": "thread-8"} {
		eventually(t, "the list is by "+order, func() bool { return list("sort=" + order).Sandboxes[0].Key == key })
	}
}

func TestAFolderIsShownByPages(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	for i := range 1004 {
		r.fake.Sandboxes()[0].SetFile(fmt.Sprint(i), nil)
	}
	r.fake.Sandboxes()[0].SetFile("z/a", nil)
	r.do("GET "+watched(sandbox)+"/files", "").is(200, `"matched":1005`, `"files":[{"path":"z",`)
	r.do("GET "+watched(sandbox)+"/files?page=7", "").is(200, `"page":1`, `"files":[{"path":"995",`, `{"path":"999",`)
}

// BenchmarkConsoleList gives the server's work for one refresh of a list of 1,000, besides measuring 25 of them.
func BenchmarkConsoleList(b *testing.B) {
	r := newRig(b, withHistory)
	for i := range 1000 {
		_, err := r.manager().Sandbox(b.Context(), fmt.Sprint("thread-", i))
		must(b, err)
	}
	for b.Loop() {
		b.ReportMetric(float64(len(r.do("GET /console/sandboxes", "").is(200).body)), "answer-bytes")
	}
}
