package e2b

import (
	"cmp"
	"compress/gzip"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	maxParts = 10_000
	// maxPartHeaders bounds what comes before a part's content. Package multipart would hold 10 MiB of it, which gzip packs into 10 KiB.
	maxPartHeaders = 32 << 10
)

func download(c *call) error {
	name, err := c.resolve(absolute(c.Query("path")))
	if err != nil {
		return err
	}
	return c.Download(c.sandbox, name)
}

type writtenFile struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func receiveFiles(c *call) error {
	written, err := c.writeFiles()
	if err != nil {
		// The SDKs read no answer until they have sent everything.
		_, _ = io.CopyN(io.Discard, c.Body, c.uploadLimit())
		return err
	}
	return c.reply(http.StatusOK, written)
}

// uploadLimit is the most that one request can hold, packed or unpacked.
func (c *call) uploadLimit() int64 { return c.sandbox.Info().Limits.Disk + web.SmallBody }

func (c *call) withinDisk(body io.Reader) io.Reader {
	return &web.Bounded{Reader: body, Room: c.uploadLimit(), Err: api.DiskFull.Errorf("the upload is larger than the sandbox's disk: send less")}
}

func (c *call) writeFiles() ([]writtenFile, error) {
	metadata, err := metadataOf(c.Request.Header)
	if err != nil {
		return nil, err
	}
	body, err := c.unpackedBody()
	if err != nil {
		return nil, err
	}
	mediaType, parameters, _ := mime.ParseMediaType(c.Request.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		file, err := c.writeFile(c.Query("path"), body, metadata)
		return []writtenFile{file}, err
	}
	written := []writtenFile{}
	err = eachFilePart(body, parameters["boundary"], func(name string, content io.Reader) error {
		if len(written) > 0 && c.Query("path") != "" {
			return api.Invalid.Errorf("the request has one path and several files: send one, or leave the path out")
		}
		file, err := c.writeFile(cmp.Or(c.Query("path"), name), content, metadata)
		written = append(written, file)
		return cmp.Or(err, c.HoldAnswer(len(file.Path)))
	})
	return written, err
}

func (c *call) unpackedBody() (io.Reader, error) {
	body := c.withinDisk(c.Body)
	switch encoding := c.Request.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return body, nil
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return nil, web.Malformed(err)
		}
		return c.withinDisk(unpacked), nil
	}
	return nil, notOffered("that Content-Encoding", "send the file plain, or with gzip")
}

// eachFilePart passes each part named "file" to write, with the whole of its file name.
func eachFilePart(body io.Reader, boundary string, write func(name string, content io.Reader) error) error {
	form := &web.Bounded{Reader: body, Err: api.Invalid.Errorf("a part's headers are over %d bytes: send shorter ones", maxPartHeaders)}
	parts := multipart.NewReader(form, boundary)
	for range maxParts + 1 {
		form.Room = maxPartHeaders
		part, err := parts.NextRawPart()
		if form.Room < 0 {
			return form.Err
		}
		form.Room = 1 << 62
		if err == io.EOF { //nolint:errorlint // a wrapped one is a form that was cut short
			return nil
		} else if err != nil {
			return web.Malformed(err)
		}
		// Part.FileName would drop the folders.
		_, parameters, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err != nil {
			return web.Malformed(err)
		}
		if parameters["name"] == "file" {
			if err := write(formEscapes.Replace(parameters["filename"]), part); err != nil {
				return err
			}
		}
		if _, err := io.Copy(io.Discard, part); err != nil {
			return web.Malformed(err)
		}
	}
	return api.Invalid.Errorf("the request has over %d parts: send the rest in another", maxParts)
}

// formEscapes undoes what the HTML standard, and so each SDK, does to a file name in a form.
var formEscapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

func (c *call) writeFile(given string, content io.Reader, metadata map[string]string) (writtenFile, error) {
	if given == "" || strings.HasSuffix(given, "/") {
		return writtenFile{}, api.Invalid.Errorf("the path %.200q names no file: give a file's name", given)
	}
	if len(given) > maxPathSize { // its clean form, however short, would keep all of it in memory
		return writtenFile{}, errLongPath
	}
	name := absolute(given)
	resolved, err := c.resolve(name)
	if err != nil {
		return writtenFile{}, err
	}
	err = c.Upload(c.sandbox, resolved, content)
	if err == nil {
		err = c.writeMetadata(resolved, metadata)
	}
	return writtenFile{path.Base(name), "file", name, metadata}, err
}
