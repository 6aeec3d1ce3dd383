package egress

import (
	"io"
	"net/http"
	"sync/atomic"
)

// FinalOnly drops informational replies, which a ReverseProxy passes on without calling ModifyResponse.
func FinalOnly(w http.ResponseWriter) http.ResponseWriter { return finalOnly{w} }

type finalOnly struct{ http.ResponseWriter }

func (f finalOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		f.ResponseWriter.WriteHeader(status)
	}
}

func (f finalOnly) Unwrap() http.ResponseWriter { return f.ResponseWriter }

// KeepBody lets a relayed reply begin before all of the request's body has gone the other way.
// net/http would then throw the rest away, unless the connection is to be closed.
func KeepBody(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
	if r.ContentLength == 0 || r.ProtoMajor != 1 {
		return w, r
	}
	upload := &upload{ReadCloser: r.Body}
	r = r.WithContext(r.Context())
	r.Body = upload
	return earlyReply{w, upload}, r
}

type upload struct {
	io.ReadCloser
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	u.ended.Store(err != nil)
	return n, err
}

type earlyReply struct {
	http.ResponseWriter
	upload *upload
}

func (e earlyReply) WriteHeader(status int) {
	if status >= http.StatusOK && !e.upload.ended.Load() {
		e.Header().Set("Connection", "close")
	}
	e.ResponseWriter.WriteHeader(status)
}

func (e earlyReply) Unwrap() http.ResponseWriter { return e.ResponseWriter }
