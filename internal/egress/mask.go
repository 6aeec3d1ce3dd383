package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// masker turns secrets in a reply into as many asterisks, so that its length holds.
type masker struct{ forms []string }

// add takes a value in the usual ways of writing it.
func (m *masker) add(value string) {
	m.addForms(value)
	if scheme, credential, ok := strings.Cut(value, " "); ok && (strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "Basic")) {
		m.addForms(credential)
	}
}

func (m *masker) addForms(value string) {
	m.addExactly(value)
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a string always encodes
	escaped, _ := json.Marshal(value)
	for _, quoted := range []string{strings.TrimSpace(plain.String()), string(escaped)} {
		m.addExactly(quoted[1 : len(quoted)-1])
		m.addExactly(strings.ReplaceAll(quoted[1:len(quoted)-1], "/", `\/`))
	}
	query, inHex := url.QueryEscape(value), hex.EncodeToString([]byte(value))
	for _, form := range []string{query, strings.ReplaceAll(query, "%2F", "/"), url.PathEscape(value), inHex, strings.ToUpper(inHex), strings.ToLower(value), strings.ToUpper(value)} {
		m.addExactly(form)
	}
	// Each library has its own way with quotes in HTML.
	for _, double := range []string{"&#34;", "&quot;", `"`} {
		inHTML := strings.ReplaceAll(html.EscapeString(value), "&#34;", double)
		for _, single := range []string{"&#39;", "&#039;", "&#x27;", "&apos;", "'"} {
			m.addExactly(strings.ReplaceAll(inHTML, "&#39;", single))
		}
	}
	// In base64, the text of a value depends on where it starts, and its ends on its neighbours.
	for start := 0; start < 3 && len(value) >= start+6; start++ {
		whole := []byte(value[start : len(value)-(len(value)-start)%3])
		m.addExactly(base64.StdEncoding.EncodeToString(whole))
		m.addExactly(base64.URLEncoding.EncodeToString(whole))
	}
}

func (m *masker) addExactly(form string) {
	if form != "" && !slices.Contains(m.forms, form) {
		m.forms = append(m.forms, form)
	}
}

// mask writes asterisks into shown wherever text has a secret. They are apart since secrets may overlap.
func (m *masker) mask(shown, text []byte) {
	for _, form := range m.forms {
		for at := 0; ; at++ {
			next := bytes.Index(text[at:], []byte(form))
			if next < 0 {
				break
			}
			at += next
			copy(shown[at:], strings.Repeat("*", len(form)))
		}
	}
}

func (m *masker) maskHeader(header http.Header) {
	for name, values := range header {
		if slices.ContainsFunc(m.forms, func(form string) bool {
			return len(form) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(form))
		}) {
			delete(header, name)
		}
		for i, value := range values {
			shown := []byte(value)
			m.mask(shown, []byte(value))
			values[i] = string(shown)
		}
	}
}

func (m *masker) maskResponse(response *http.Response) error {
	m.maskHeader(response.Header)
	m.maskHeader(response.Trailer)
	if response.StatusCode == http.StatusSwitchingProtocols { // its request had no secret
		return nil
	} else if err := unpack(response); err != nil {
		return err
	}
	longest := 0
	for _, form := range m.forms {
		longest = max(longest, len(form))
	}
	response.Body = body{&maskedReader{masker: m, response: response, from: response.Body, longest: longest}, response.Body}
	return nil
}

// maskedReader holds back the end of an unfinished line, in which a secret may have begun.
// How much it holds does not depend on what is there, or a guest could guess the secret byte by byte.
type maskedReader struct {
	*masker
	response *http.Response
	from     io.Reader
	longest  int

	text, shown []byte // what has been read and not passed on
	ready       int
	err         error
}

func (r *maskedReader) Read(p []byte) (int, error) {
	for r.ready == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.from.Read(p)
		r.text, r.shown = append(r.text, p[:n]...), append(r.shown, p[:n]...)
		clear(p[:n])
		r.mask(r.shown, r.text)
		r.ready = max(bytes.LastIndexByte(r.text, '\n')+1, len(r.text)-max(r.longest-1, 0))
		if r.err == io.EOF { //nolint:errorlint // after any other error, the rest may be a secret that was cut short
			r.ready = len(r.text)
			r.maskHeader(r.response.Trailer)
		}
	}
	n := copy(p, r.shown[:r.ready])
	r.text, r.shown, r.ready = slices.Delete(r.text, 0, n), slices.Delete(r.shown, 0, n), r.ready-n
	if r.ready > 0 {
		return n, nil
	}
	return n, r.err
}
