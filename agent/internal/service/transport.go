package service

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	maxResponse = 128 << 20
	maxQuoted   = 64 << 10
)

var errNoStream = errors.New("the server did not answer with a model's stream")

// Bound fits a client for [Service.Generate]. It limits responses to 128 MiB, and takes no key along a redirect.
func Bound(client *http.Client) *http.Client {
	client.Transport = boundedTransport{cmp.Or(client.Transport, http.DefaultTransport)}
	client.CheckRedirect = func(*http.Request, []*http.Request) error {
		return errors.New("the server redirects, which is not followed: give its final address")
	}
	return client
}

type boundedTransport struct{ next http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	e, ok := request.Context().Value(exchangeKey{}).(*exchange)
	if !ok {
		return nil, errors.New("the request was not made through Generate")
	}
	e.secrets.addURL(request.URL)
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body := quietBody{bufio.NewReader(http.MaxBytesReader(nil, response.Body, maxResponse)), response.Body, e}
	response.Body = body
	if err := checkStream(response, body.reader); err != nil {
		_ = body.Close()
		return nil, err
	}
	return response, nil
}

// checkStream tells a wrong address, whose page an SDK reads as an empty stream, from a dropped connection.
func checkStream(response *http.Response, body *bufio.Reader) error {
	kind := response.Header.Get("Content-Type")
	if response.StatusCode != http.StatusOK || !strings.HasPrefix(kind, "text/html") && !strings.HasPrefix(kind, "application/json") {
		return nil
	}
	if start, _ := body.Peek(1); len(start) == 0 || !strings.Contains("<{[", string(start)) {
		return nil
	}
	if whole, _ := io.ReadAll(io.LimitReader(body, maxQuoted)); json.Valid(whole) {
		return fmt.Errorf("%w, but with %s", errNoStream, whole)
	}
	return errNoStream
}

// quietBody keeps a failed read from the SDK: Google's would log it, with whatever it quotes.
type quietBody struct {
	reader *bufio.Reader
	io.Closer
	exchange *exchange
}

func (b quietBody) Read(p []byte) (int, error) {
	n, err := b.reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader that wraps io.EOF has failed
		b.exchange.broken, err = err, io.EOF
	}
	return n, err
}
