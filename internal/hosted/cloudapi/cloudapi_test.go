package cloudapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestParseOrigin(t *testing.T) {
	for address, want := range map[string]string{
		"a.invalid": "https://a.invalid", "https://a.invalid/sql?o=1": "https://a.invalid", "http://127.0.0.1:9": "http://127.0.0.1:9",
		"http://a.invalid": "", "https://user:secret@a.invalid": "", "ftp://a.invalid": "", "": "",
	} {
		if got, err := ParseOrigin(address); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", address, got, err)
		}
	}
}

func TestWhatIsCertain(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.URL.Path == "/moved" {
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
			return
		}
		panic(http.ErrAbortHandler)
	}))
	client := Client{Origin: server.URL, Authorize: func(context.Context, http.Header) error { return nil }}
	post := func(path string) error {
		return client.Do(t.Context(), Request{Method: http.MethodPost, Path: path}, nil)
	}
	if err := post("/"); !errors.Is(err, ErrUncertain) || requests.Load() != 1 {
		t.Errorf("a dropped connection gave %v, after %d requests", err, requests.Load())
	}
	if err := post("/moved"); Refused(err).Status != http.StatusTemporaryRedirect || requests.Load() != 2 {
		t.Errorf("a redirect gave %v, after %d requests", err, requests.Load())
	}
	server.Close()
	HTTP.CloseIdleConnections()
	if err := post("/"); err == nil || errors.Is(err, ErrUncertain) {
		t.Errorf("a refused connection gave %v", err)
	}
}

func TestARefusalDoesNotShowTheToken(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"message": "got %s"}`, r.Header.Get("Authorization"))
	}))
	defer server.Close()
	client := Client{Origin: server.URL, Authorize: func(_ context.Context, header http.Header) error {
		header.Set("Authorization", "Bearer secret")
		return nil
	}}
	if err := client.Do(t.Context(), Request{Method: http.MethodGet}, nil); fmt.Sprint(err) != "401: got Bearer [token]" {
		t.Errorf("got %v", err)
	}
}
