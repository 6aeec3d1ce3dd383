package egress

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cellar/cellar/internal/testing/testenv"
)

const value = `sk/real+<value>"42`

// secretWorld has a.example.com, which gets the secret KEY, and b.example.com, which does not.
type secretWorld struct {
	world
	*sandbox
	got journal
}

func newSecretWorld(t *testing.T, change func(*Config)) *secretWorld {
	w := &secretWorld{}
	echo := func(out http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		w.got.add(r.Host + " " + sent)
		switch r.URL.Path {
		case "/forms":
			out.Header().Set("Link", sent)
			out.WriteHeader(http.StatusEarlyHints)
			out.Header().Set("Trailer", "Last")
			quoted, _ := json.Marshal(sent)
			_, _ = fmt.Fprintln(out, string(quoted), url.QueryEscape(sent), base64.StdEncoding.EncodeToString([]byte("x"+sent)))
			_, _ = fmt.Fprintf(out, "%X %s\n", sent, strings.NewReplacer("<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace(sent))
			out.Header().Set("Last", sent)
		case "/gzip", "/br":
			out.Header().Set("Content-Encoding", r.URL.Path[1:])
			packed := gzip.NewWriter(out)
			_, _ = io.WriteString(packed, sent)
			_ = packed.Close()
		default:
			http.ServeContent(out, r, "", time.Time{}, strings.NewReader(sent))
		}
	}
	secure, bundle := serveTLS(t, echo)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(bundle))(t))
	for _, name := range []string{"a.example.com", "b.example.com"} {
		w.public(name, 443, secure)
		w.public(name, 80, serveHTTP(t, echo))
	}
	config := Config{Allow: []string{"*.example.com"}, Roots: roots, Secrets: []Secret{{Name: "KEY", Value: value, Hosts: []string{"a.example.com"}}}}
	change(&config)
	w.sandbox = w.start(t, config)
	trusted := roots.Clone()
	trusted.AppendCertsFromPEM([]byte(must(Trust())(t)))
	w.client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: trusted}
	return w
}

// want sends the placeholder, and checks the status, a part of the body, and what the host got.
func (w *secretWorld) want(t *testing.T, target string, status int, part, got string, headers ...string) {
	t.Helper()
	answered, body := w.do(t, http.MethodGet, target, append([]string{"Authorization", Placeholder("KEY")}, headers...)...)
	if seen := strings.Join(w.got.take(), ";"); answered != status || !strings.Contains(body, part) || seen != got {
		t.Errorf("%s %q gave %d %q, and the host got %q", target, headers, answered, body, seen)
	}
}

func TestASecretGoesOnlyToItsHost(t *testing.T) {
	stars, placeholder := strings.Repeat("*", len(value)), Placeholder("KEY")
	w := newSecretWorld(t, func(*Config) {})
	w.want(t, "https://a.example.com/", 200, stars, "a.example.com "+value)
	w.want(t, "https://a.example.com/gzip", 200, stars, "a.example.com "+value)
	w.want(t, "https://a.example.com/", 200, stars, "a.example.com "+value, "Range", "bytes=0-3")
	w.want(t, "https://a.example.com/br", 502, "compressed", "a.example.com "+value)
	w.want(t, "https://a.example.com/", 403, "WebSocket", "", "Connection", "Upgrade", "Upgrade", "websocket")
	w.want(t, "https://b.example.com/", 200, placeholder, "b.example.com "+placeholder)
	w.want(t, "http://a.example.com/", 200, placeholder, "a.example.com "+placeholder)
	basic := func(password string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("ann:"+password))
	}
	w.want(t, "https://a.example.com/", 200, "Basic "+stars, "a.example.com "+basic(value), "Authorization", basic(placeholder))

	// Neither the Host header nor a tunnel takes it elsewhere, or off TLS.
	request := must(http.NewRequest(http.MethodGet, "https://a.example.com/", nil))(t)
	request.Host, request.Header["Authorization"] = "b.example.com", []string{placeholder}
	_ = must(w.client.Do(request))(t).Body.Close()
	tunnel := w.send(t, connectTo("a.example.com:80")+"GET http://b.example.com/ HTTP/1.1\r\nHost: b.example.com\r\nAuthorization: "+placeholder+"\r\n\r\n")
	_ = must(http.ReadResponse(tunnel.rest, nil))(t).Body.Close()
	if got := strings.Join(w.got.take(), ";"); got != "a.example.com "+value+";a.example.com "+placeholder {
		t.Errorf("the hosts got %q", got)
	}

	newSecretWorld(t, func(c *Config) { c.AllowPrivate = []string{"a.example.com:80"} }).want(t, "http://a.example.com/", 200, stars, "a.example.com "+value)
	newSecretWorld(t, func(c *Config) { c.Roots = x509.NewCertPool() }).want(t, "https://a.example.com/", 502, "not trusted", "")
	newSecretWorld(t, func(c *Config) { c.Secrets[0].Value = "" }).want(t, "https://a.example.com/", 403, "give it again", "")
	newSecretWorld(t, func(c *Config) { c.Secrets[0].Header = "Authorization" }).
		want(t, "https://a.example.com/", 200, stars, "a.example.com "+value, "Authorization", "other", "Connection", "Authorization")
	closed := newSecretWorld(t, func(c *Config) { c.Allow = nil })
	if status := closed.send(t, connectTo("a.example.com:443")).status; !strings.HasPrefix(status, "403") {
		t.Errorf("a secret alone gave %s", status)
	}
}

func TestNoEchoOfASecretComesBack(t *testing.T) {
	w := newSecretWorld(t, func(*Config) {})
	// The other host is the control: what is sent to it comes back in every form.
	for host, sent := range map[string]string{"a.example.com": Placeholder("KEY"), "b.example.com": value} {
		tunnel := w.send(t, connectTo(host+":443"))
		config := w.client.Transport.(*http.Transport).TLSClientConfig.Clone()
		config.ServerName = host
		secure := tls.Client(tunnel.conn, config)
		must(fmt.Fprintf(secure, "GET /forms HTTP/1.1\r\nHost: %s\r\nConnection: close\r\nAuthorization: %s\r\n\r\n", host, sent))(t)
		reply, _ := io.ReadAll(secure)
		encoded := base64.StdEncoding.EncodeToString([]byte("x" + value))[4:20]
		for _, form := range []string{"real+<", `real+\u003c`, "real%2B", encoded, "7265616C2B", "real+&lt;"} {
			if bytes.Contains(reply, []byte(form)) != (host == "b.example.com") || !bytes.Contains(reply, []byte("Last: ")) {
				t.Errorf("%q, in the reply of %s:\n%s", form, host, reply)
			}
		}
	}
}

func TestSecretsCannotSwellARequest(t *testing.T) {
	w := newSecretWorld(t, func(c *Config) { c.Secrets[0].Value = strings.Repeat("0123456789abcdef", 512) })
	var headers []string
	for n := range 100 {
		headers = append(headers, fmt.Sprint("X-", n), Placeholder("KEY"))
	}
	for count, want := range map[int]int{4: 200, 100: 403} {
		if status, body := w.do(t, http.MethodGet, "https://a.example.com/", headers[:2*count]...); status != want {
			t.Errorf("%d placeholders gave %d %.200q", count, status, body)
		}
	}
	mask := &masker{}
	if mask.add(strings.Repeat("Bearer ", 100) + "x"); len(mask.forms) > 50 {
		t.Errorf("one value has %d forms", len(mask.forms))
	}
}

// FuzzFill has a host echo any header that a guest sends.
func FuzzFill(f *testing.F) {
	f.Add("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("a:"+Placeholder("KEY"))), true)
	f.Add("Cookie", strings.Repeat(Placeholder("KEY"), 9), true)
	f.Add("Upgrade", Placeholder("KEY"), true)
	f.Add("Authorization", Placeholder("KEY"), false)
	secrets, _ := parseSecrets([]Secret{{Name: "KEY", Value: value}})
	f.Fuzz(func(t *testing.T, name, sent string, send bool) {
		header := http.Header{name: {sent}}
		mask, err := fill(header, secrets, endpoint{"a.example.com", 443}, send)
		filled := strings.Join(header[name], "")
		if err != nil || filled == sent || filled == "" || name == "Accept-Encoding" {
			return
		}
		mask.maskHeader(header)
		echo := strings.Join(header[name], "")
		plain, _ := base64.StdEncoding.DecodeString(echo[strings.Index(echo, " ")+1:])
		if !send || header.Get("Upgrade") != "" || strings.Contains(echo+string(plain), value) {
			t.Errorf("%q was sent as %q, and came back as %q", sent, filled, echo)
		}
	})
}

func FuzzMask(f *testing.F) {
	f.Add("abab", "x abababab\nab", true)
	f.Add("secret", "secresecret secret", false)
	f.Fuzz(func(t *testing.T, secret, text string, bytewise bool) {
		if len(secret) < 4 || strings.ContainsAny(secret, "*\n") {
			return
		}
		mask, from := &masker{}, io.Reader(strings.NewReader(text))
		if mask.add(secret); bytewise {
			from = iotest.OneByteReader(from)
		}
		response := &http.Response{Body: io.NopCloser(from)}
		must(0, mask.maskResponse(response))(t)
		whole := []byte(text)
		mask.mask(whole, []byte(text))
		if got := string(must(io.ReadAll(response.Body))(t)); got != string(whole) || strings.Contains(got, secret) {
			t.Errorf("%q came out as %q, want %q", text, got, whole)
		}
	})
}

func TestRealClientsTrustTheAuthority(t *testing.T) {
	w := newSecretWorld(t, func(*Config) {})
	bundle := filepath.Join(t.TempDir(), "authority.pem")
	must(0, os.WriteFile(bundle, []byte(must(Trust())(t)), 0o600))(t)
	if _, err := exec.LookPath("curl"); err != nil {
		testenv.Unavailable(t, "%v", err)
	}
	headers := fmt.Sprintf("headers={'Authorization': %q}", Placeholder("KEY"))
	for _, client := range [][]string{
		{"curl", "-sS", "-H", "Authorization: " + Placeholder("KEY"), "https://a.example.com/"},
		pythonWithPip(t, "from pip._vendor import requests; print(requests.get('https://a.example.com/', "+headers+").text)"),
		pythonWithPip(t, "import ssl, urllib.request as u\nstrict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT\n"+
			"print(u.urlopen(u.Request('https://a.example.com/', "+headers+"), context=strict).read().decode())"),
	} {
		output, err := w.run(t, append([]string{"env", "SSL_CERT_FILE=" + bundle, "CURL_CA_BUNDLE=" + bundle}, client...)...)
		if output != strings.Repeat("*", len(value)) {
			t.Errorf("%s: %v\n%s", client[0], err, output)
		}
	}
}
