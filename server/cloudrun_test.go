package server

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"
)

// Cloud Run lifts its cap of 32 MiB for a server that speaks HTTP/2 without TLS, and keeps some paths that end in z.
func TestWhatCloudRunNeeds(t *testing.T) {
	r := newRig(t)
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	r.client.Transport = &http.Transport{Protocols: &protocols}
	r.as("").do("GET /v1/health", "", "Host", "any.example").is(200, `"ok"`)

	var made struct{ ID string }
	must(t, json.Unmarshal([]byte(r.do("POST /v1/sandboxes", "{}").body), &made))
	file, content := "/v1/sandboxes/"+made.ID+"/files/rows.csv.gz", bytes.Repeat([]byte("row\n"), 9<<20)
	escaped := file[:len(file)-1] + "%7A"
	r.send("PUT "+escaped, bytes.NewReader(content)).is(204)
	for _, path := range []string{file, escaped} {
		if got := r.do("GET "+path, ""); got.body != string(content) {
			t.Errorf("%s gave %d, with %d bytes", path, got.status, len(got.body))
		}
	}
	r.do("DELETE "+escaped, "").is(204)
	r.do("GET "+file, "").is(404)
}
