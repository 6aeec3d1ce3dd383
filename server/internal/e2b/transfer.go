package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/attachment"
)

const maxParts = 10_000

func download(c *call) error {
	name, err := c.resolve(absolute(c.query("path")))
	if err != nil {
		return err
	}
	file, err := c.sandbox.ReadFile(c.ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return attachment.Send(c.writer, c.request, name, file) // a browser may open a signed URL
}

type writtenFile struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func upload(c *call) error {
	written, err := c.writeFiles()
	if err != nil {
		// The SDKs read no answer until they have sent everything.
		_, _ = io.CopyN(io.Discard, c.request.Body, c.uploadLimit())
		return err
	}
	return c.reply(http.StatusOK, written)
}

// uploadLimit is the most that one request can hold, packed or unpacked.
func (c *call) uploadLimit() int64 { return c.sandbox.Info().Limits.Disk + smallBody }

func (c *call) writeFiles() ([]writtenFile, error) {
	metadata, err := metadataOf(c.request.Header)
	if err != nil {
		return nil, err
	}
	body, err := c.unpackedBody()
	if err != nil {
		return nil, err
	}
	mediaType, parameters, _ := mime.ParseMediaType(c.request.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		file, err := c.writeFile(c.query("path"), body, metadata)
		return []writtenFile{file}, err
	}
	written := []writtenFile{}
	err = eachFilePart(body, parameters["boundary"], func(name string, content io.Reader) error {
		if len(written) > 0 && c.query("path") != "" {
			return api.Invalid.Errorf("the request has one path and several files: send one, or leave the path out")
		}
		file, err := c.writeFile(cmp.Or(c.query("path"), name), content, metadata)
		written = append(written, file)
		return err
	})
	return written, err
}

func (c *call) unpackedBody() (io.Reader, error) {
	var body io.Reader = &bounded{c.request.Body, c.uploadLimit()}
	switch encoding := c.request.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return body, nil
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return nil, malformedUpload(err)
		}
		return &bounded{unpacked, c.uploadLimit()}, nil
	}
	return nil, notOffered("that Content-Encoding", "send the file plain, or with gzip")
}

// eachFilePart passes each part named "file" to write, with the whole of its file name.
func eachFilePart(body io.Reader, boundary string, write func(name string, content io.Reader) error) error {
	parts := multipart.NewReader(body, boundary)
	for range maxParts + 1 {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a form that was cut short
			return nil
		} else if err != nil {
			return malformedUpload(err)
		}
		// Part.FileName would drop the folders.
		_, parameters, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err != nil {
			return malformedUpload(err)
		}
		if parameters["name"] == "file" {
			if err := write(formEscapes.Replace(parameters["filename"]), part); err != nil {
				return err
			}
		}
	}
	return api.Invalid.Errorf("the request has over %d parts: send the rest in another", maxParts)
}

// formEscapes undoes what the HTML standard, and so each SDK, does to a file name in a form.
var formEscapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

func malformedUpload(err error) error {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem
	}
	return api.Invalid.Errorf("the upload is malformed or cut short (%.200v): send it again", err)
}

func (c *call) writeFile(given string, content io.Reader, metadata map[string]string) (writtenFile, error) {
	if given == "" || strings.HasSuffix(given, "/") {
		return writtenFile{}, api.Invalid.Errorf("the path %.200q names no file: give a file's name", given)
	}
	name := absolute(given)
	resolved, err := c.resolve(name)
	if err != nil {
		return writtenFile{}, err
	}
	loan := &loan{content: content}
	err = c.sandbox.WriteFile(c.ctx, resolved, loan)
	if failure := loan.end(); err != nil && failure != nil {
		err = malformedUpload(failure) // which says more than its echo from a back end
	}
	if err == nil {
		err = c.writeMetadata(resolved, metadata)
	}
	return writtenFile{path.Base(name), "file", name, metadata}, err
}

// bounded is a reader that fails beyond its room.
type bounded struct {
	io.Reader
	room int64
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.room -= int64(n); b.room < 0 {
		return 0, api.DiskFull.Errorf("the upload is larger than the sandbox's disk: send less")
	}
	return n, err
}

// loan lends a reader to a back end, which may still be reading when it gives up.
type loan struct {
	mu      sync.Mutex
	content io.Reader
	failure error
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.content == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := l.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		l.failure = err
		err = malformedUpload(err) // so that nobody takes io.ErrUnexpectedEOF for a short last read
	}
	return n, err
}

// end takes the reader back, and returns why reading it failed, if it did.
func (l *loan) end() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.content = nil
	return l.failure
}
