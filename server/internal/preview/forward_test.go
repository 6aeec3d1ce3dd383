package preview

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cellar/cellar/server/internal/web"
)

// visitor checks each head that it is sent, an informational one too.
type visitor struct {
	*httptest.ResponseRecorder
	t *testing.T
}

func (v visitor) WriteHeader(status int) {
	for name, values := range v.Header() {
		if name == "X-Accel-Redirect" || name == "Clear-Site-Data" {
			v.t.Errorf("a %d has %s", status, name)
		}
		for _, value := range values {
			for _, attribute := range strings.Split(value, ";")[1:] {
				if key, _, has := strings.Cut(attribute, "="); has && name == "Set-Cookie" && strings.EqualFold(strings.Trim(key, " \t"), "domain") {
					v.t.Errorf("a %d has the cookie %q", status, value)
				}
			}
		}
	}
	v.ResponseRecorder.WriteHeader(status)
}

// FuzzAnswers has a sandbox's server answer with any bytes.
func FuzzAnswers(f *testing.F) {
	const orders = "X-Accel-Redirect: /internal\r\nClear-Site-Data: \"*\"\r\nSet-Cookie: a=1; DOMAIN =example.net;domain=b\r\n\r\n"
	f.Add("HTTP/1.1 200 OK\r\nLocation: http://localhost:80/a\r\n" + orders + "page")
	f.Add("HTTP/1.1 103 Early Hints\r\n" + orders + "HTTP/1.1 200 OK\r\n\r\n")
	f.Add("HTTP/1.1 099 Odd\r\n\r\n")
	f.Add("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: A\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n")
	f.Fuzz(func(t *testing.T, answer string) {
		ours, theirs := net.Pipe()
		go func() {
			_, _ = http.ReadRequest(bufio.NewReader(theirs))
			_, _ = io.WriteString(theirs, answer)
			_ = theirs.Close()
		}()
		site := &web.Site{Bounds: web.DefaultBounds}
		x := site.Begin(visitor{httptest.NewRecorder(), t}, httptest.NewRequest(http.MethodGet, "/", nil), &web.Route{})
		defer x.End()
		_ = Forward(t.Context(), x, 80, "", func() (net.Conn, error) { return ours, nil })
	})
}
