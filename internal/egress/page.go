package egress

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

const (
	htmlType    = "application/vnd.pypi.simple.v1+html"
	jsonType    = "application/vnd.pypi.simple.v1+json"
	maxPageSize = 32 << 20
)

// linker returns the guest's link to a file.
type linker func(file *url.URL) string

// resolve returns "" for a link that is not to a file on the web.
func (link linker) resolve(base *url.URL, reference string) string {
	file, err := base.Parse(strings.TrimSpace(reference))
	if err != nil || file.Scheme != "http" && file.Scheme != "https" || strings.HasSuffix(file.Path, "/") ||
		!strings.Contains(file.Path[strings.LastIndexByte(file.Path, '/')+1:], ".") {
		return ""
	}
	return link(file)
}

// rewritePage writes a project's page of the simple API anew. It copies only
// the fields that installers use, so that no upstream URL reaches the guest.
func rewritePage(response *http.Response, link linker) (page []byte, contentType string, err error) {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPageSize+1))
	if err != nil {
		return nil, "", err
	}
	if len(body) > maxPageSize {
		return nil, "", upstreamError(fmt.Sprintf("the project's page is over the limit of %d MiB", maxPageSize>>20))
	}
	switch mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); mediaType {
	case jsonType:
		page, err = rewriteJSON(body, response.Request.URL, link)
		return page, jsonType, err
	case htmlType, "text/html":
		return rewriteHTML(body, response.Request.URL, link), "text/html; charset=utf-8", nil
	}
	return nil, "", upstreamError("the answer is not a page of the simple API; the operator must check pip's index-url")
}

var keptAttributes = []string{"data-requires-python", "data-yanked", "data-core-metadata", "data-dist-info-metadata", "data-upload-time", "data-size"}

func rewriteHTML(body []byte, base *url.URL, link linker) []byte {
	page := bytes.NewBufferString("<!DOCTYPE html>\n<html><body>\n")
	for tokens := html.NewTokenizer(bytes.NewReader(body)); tokens.Next() != html.ErrorToken; {
		tag := tokens.Token()
		href := slices.IndexFunc(tag.Attr, func(a html.Attribute) bool { return a.Key == "href" })
		if href < 0 {
			continue
		}
		switch tag.Data {
		case "base":
			if moved, err := base.Parse(tag.Attr[href].Val); err == nil {
				base = moved
			}
		case "a":
			writeAnchor(page, link.resolve(base, tag.Attr[href].Val), tag.Attr)
		}
	}
	page.WriteString("</body></html>\n")
	return page.Bytes()
}

func writeAnchor(page *bytes.Buffer, href string, attributes []html.Attribute) {
	if href == "" {
		return
	}
	fmt.Fprintf(page, `<a href="%s"`, html.EscapeString(href))
	for _, a := range attributes {
		if slices.Contains(keptAttributes, a.Key) {
			fmt.Fprintf(page, ` %s="%s"`, a.Key, html.EscapeString(a.Val))
		}
	}
	location, _, _ := strings.Cut(href, "#")
	name, _ := url.PathUnescape(location[strings.LastIndexByte(location, '/')+1:])
	fmt.Fprintf(page, ">%s</a><br>\n", html.EscapeString(name))
}

// jsonPage follows PEP 691 and its additions.
type jsonPage struct {
	Meta struct {
		APIVersion string `json:"api-version"`
	} `json:"meta"`
	Name     string          `json:"name"`
	Versions json.RawMessage `json:"versions,omitempty"`
	Status   json.RawMessage `json:"project-status,omitempty"`
	Files    []jsonFile      `json:"files"`
}

type jsonFile struct {
	Filename         string          `json:"filename"`
	URL              string          `json:"url"`
	Hashes           json.RawMessage `json:"hashes,omitempty"`
	RequiresPython   json.RawMessage `json:"requires-python,omitempty"`
	Yanked           json.RawMessage `json:"yanked,omitempty"`
	CoreMetadata     json.RawMessage `json:"core-metadata,omitempty"`
	DistInfoMetadata json.RawMessage `json:"dist-info-metadata,omitempty"`
	UploadTime       json.RawMessage `json:"upload-time,omitempty"`
	Size             json.RawMessage `json:"size,omitempty"`
}

func rewriteJSON(body []byte, base *url.URL, link linker) ([]byte, error) {
	page := jsonPage{Files: []jsonFile{}}
	if err := json.Unmarshal(body, &page); err != nil {
		return nil, upstreamError("the project's page is not valid JSON of the simple API")
	}
	for i := range page.Files {
		page.Files[i].URL = link.resolve(base, page.Files[i].URL)
	}
	page.Files = slices.DeleteFunc(page.Files, func(file jsonFile) bool { return file.URL == "" })
	return json.Marshal(page)
}
