package egress

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Secret is a value that the proxy puts into the headers of requests to some hosts.
type Secret struct {
	Name string
	// Value is "" if this process was never given it.
	Value string
	// Hosts holds patterns as in Config.Allow, but for "*".
	Hosts []string
	// Header, if set, gets the value in every request. Otherwise it takes the place of [Placeholder].
	Header string
}

// Placeholder is what a sandbox has in place of a secret. No name has a dash, so none is the start of another's.
func Placeholder(name string) string { return "cellar-secret-" + name + "-placeholder" }

type heldSecret struct {
	Secret
	hosts []pattern
	forms func() []string // for the mask; all requests share them
}

// CheckSecretHost reports why a secret cannot be for this host.
func CheckSecretHost(text string) error {
	_, err := parseSecretHost(text)
	return err
}

func parseSecretHost(text string) (pattern, error) {
	host, err := parsePattern(text)
	if err == nil && host.wildcard && strings.Count(host.host, ".") < 2 {
		err = errors.New("anyone can have a host that matches it")
	}
	if err != nil {
		return host, fmt.Errorf("host %.80q: %w; write it like api.example.com, api.example.com:8443 or *.example.com", text, err)
	}
	return host, nil
}

func parseSecrets(given []Secret) (secrets []heldSecret, _ error) {
	for _, each := range given {
		parsed := heldSecret{Secret: each, forms: sync.OnceValue(func() []string {
			var mask masker
			mask.add(each.Value)
			return mask.forms
		})}
		for _, text := range each.Hosts {
			host, err := parseSecretHost(text)
			if err != nil {
				return nil, err
			}
			parsed.hosts = append(parsed.hosts, host)
		}
		secrets = append(secrets, parsed)
	}
	return secrets, nil
}

func (p *Proxy) secretsFor(target endpoint) []heldSecret {
	return slices.DeleteFunc(slices.Clone(p.secrets), func(s heldSecret) bool {
		return !slices.ContainsFunc(s.hosts, func(host pattern) bool { return host.matches(target) })
	})
}

// intercept answers the requests inside a tunnel to a host that has secrets. They go to that host, whatever they name.
func (p *Proxy) intercept(session context.Context, guest net.Conn, sent *bufio.Reader, target endpoint) {
	defer func() { _ = guest.Close() }()
	_ = guest.SetDeadline(time.Now().Add(headerTimeout))
	first, err := sent.Peek(1)
	if err != nil {
		return
	}
	const handshakeRecord = 22
	inner, scheme := net.Conn(&readThrough{guest, sent}), "http" // some clients tunnel plain HTTP too
	if first[0] == handshakeRecord {
		secure := tls.Server(inner, &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certify(target) },
			MinVersion:     tls.VersionTLS12, SessionTicketsDisabled: true,
		})
		if secure.HandshakeContext(session) != nil {
			return
		}
		inner, scheme = secure, "https"
	}
	_ = guest.SetDeadline(time.Time{})
	serveRequests(session, inner, func(w http.ResponseWriter, r *http.Request) {
		if err := p.forward(w, r, scheme, target); err != nil {
			status, message := p.report(target, err)
			http.Error(w, message, status)
		}
	})
}

// readThrough is a connection whose first bytes have been read ahead.
type readThrough struct {
	net.Conn
	reader io.Reader
}

func (r *readThrough) Read(p []byte) (int, error) { return r.reader.Read(p) }

// fill puts secrets into a request's headers, and returns what must not come back.
func fill(header http.Header, secrets []heldSecret, target endpoint, send bool) (*masker, error) {
	mask := &masker{}
	for _, s := range secrets {
		mask.forms = append(mask.forms, s.forms()...)
	}
	if header.Get("Upgrade") == "" {
		header.Del("Connection") // by which a guest could have any header dropped
	}
	if !send {
		secrets = nil
	}
	carries, room := false, maxGrowth
	spend := func(s heldSecret, growth int) error {
		if carries, room = true, room-growth; s.Value == "" {
			return refusal{target.pattern(), "the value of the secret " + s.Name + " is not stored, so the application must give it again after a restart"}
		} else if room < 0 {
			return refusal{target.pattern(), "its secrets would add over 64 KiB to the request's headers; send fewer of them"}
		}
		return nil
	}
	for name, values := range header {
		for i, sent := range values {
			for _, s := range secrets {
				if filled := s.put(name, values[i]); filled != values[i] {
					if err := spend(s, len(filled)-len(values[i])); err != nil {
						return nil, err
					}
					values[i] = filled
				}
			}
			if encoded, basic := basicCredentials(name, values[i]); basic && values[i] != sent {
				mask.addExactly(encoded)
			}
		}
	}
	for _, s := range secrets {
		if s.Header != "" {
			if err := spend(s, len(s.Value)); err != nil {
				return nil, err
			}
			header.Set(s.Header, s.Value)
		}
	}
	// Each of these could bring the value back in a form that the mask does not know.
	if carries && header.Get("Upgrade") != "" {
		return nil, refusal{target.pattern(), "a request with a secret cannot become a WebSocket; use plain HTTP requests"}
	} else if carries {
		header.Del("Range")
		header.Del("If-Range")
	}
	header.Set("Accept-Encoding", "identity")
	return mask, nil
}

func basicCredentials(name, value string) (encoded string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	return encoded, name == "Authorization" && strings.EqualFold(scheme, "Basic")
}

// put returns a header's value with the secret in place of its placeholder. It looks inside Basic credentials too.
func (s heldSecret) put(name, value string) string {
	if s.Header != "" {
		return value
	}
	placeholder := Placeholder(s.Name)
	if encoded, basic := basicCredentials(name, value); basic {
		if plain, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Count(string(plain), placeholder) == 1 {
			return strings.TrimSuffix(value, encoded) + base64.StdEncoding.EncodeToString([]byte(strings.Replace(string(plain), placeholder, s.Value, 1)))
		}
	}
	return strings.Replace(value, placeholder, s.Value, maxPlaceholders)
}

// These bound how much secrets can add to one header, and to all of a request's.
const maxPlaceholders, maxGrowth = 4, 64 << 10

// unpack undoes an encoding that the host used though it was asked not to.
func unpack(response *http.Response) error {
	switch encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")); {
	case encoding == "" || encoding == "identity" || response.ContentLength == 0 || response.Request.Method == http.MethodHead:
		return nil
	case encoding != "gzip":
		return upstreamError("its reply is compressed in a way that cannot be checked for secrets")
	}
	plain, err := gzip.NewReader(response.Body)
	if err != nil {
		return err
	}
	response.Body, response.ContentLength = body{plain, response.Body}, -1
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	return nil
}

type body struct {
	io.Reader
	io.Closer
}
