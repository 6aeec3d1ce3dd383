package egress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
)

// refusal is a request that the proxy will not carry.
type refusal struct{ host, reason string }

func (r refusal) Error() string { return "Cellar refused " + r.host + ": " + r.reason }

func malformed(host string, why error) error {
	return refusal{fmt.Sprintf("%+.60q", host), "it is not a valid host: " + why.Error()}
}

// report tells Config.Refused of a refusal, and returns the answer for the guest.
// Other errors are put in words of our own, as theirs hold the host's addresses and URLs.
func (p *Proxy) report(target endpoint, err error) (status int, message string) {
	if r, ok := errors.AsType[refusal](err); ok {
		if p.refused != nil {
			p.refused(r.host, r.reason)
		}
		return http.StatusForbidden, r.Error()
	}
	status, cause := http.StatusBadGateway, "the connection failed"
	if known, ok := errors.AsType[upstreamError](err); ok {
		cause = string(known)
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "the name could not be resolved"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause = "its certificate is not trusted; the operator can name a CA bundle in SSL_CERT_FILE or, for a package index, in pip's cert setting or npm's cafile"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		cause = "the connection was refused"
	} else if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		status, cause = http.StatusGatewayTimeout, "it did not answer in time"
	}
	return status, fmt.Sprintf("Cellar could not reach %s: %s", target.pattern(), cause)
}

// upstreamError is a failure whose text the guest may see.
type upstreamError string

func (e upstreamError) Error() string { return string(e) }

// writeStatus puts the message in the status line, which is all that clients show of a failed CONNECT.
func writeStatus(w io.Writer, status int, message string) {
	_, _ = fmt.Fprintf(w, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[2]s\n", status, message, len(message)+1)
}
