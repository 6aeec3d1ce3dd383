package main

import (
	"context"
	"io"
	"mime/multipart"
)

// createByE2B also returns the headers by which E2B's routes reach the sandbox.
func (c *client) createByE2B(ctx context.Context) (made *sandbox, headers []string, err error) {
	var reply struct{ SandboxID, EnvdAccessToken string }
	err = c.call(ctx, "POST", "/sandboxes", object{"templateID": "base", "timeout": 1200}, &reply, "X-API-Key", c.token)
	return &sandbox{client: c, ID: reply.SandboxID}, []string{"E2b-Sandbox-Id", reply.SandboxID, "X-Access-Token", reply.EnvdAccessToken}, err
}

// e2bDoor sends a file in the wrapping that pack gives it.
func e2bDoor(pack func(io.Reader) (body io.ReadCloser, contentType string)) func(context.Context, *client) (*transfer, error) {
	const path = "/files?path=/tmp/big"
	return func(ctx context.Context, c *client) (*transfer, error) {
		made, headers, err := c.createByE2B(ctx)
		return &transfer{
			sandbox: made,
			upload: func(from io.Reader) error {
				body, contentType := pack(from)
				return c.stream(ctx, "POST", path, body, io.Discard, append(headers, "Content-Type", contentType)...)
			},
			download: func(to io.Writer) error { return c.stream(ctx, "GET", path, nil, to, headers...) },
		}, err
	}
}

func asBytes(content io.Reader) (io.ReadCloser, string) {
	return io.NopCloser(content), "application/octet-stream"
}

func asForm(content io.Reader) (io.ReadCloser, string) {
	body, sink := io.Pipe()
	form := multipart.NewWriter(sink)
	go func() {
		part, err := form.CreateFormFile("file", "big")
		if err == nil {
			_, err = io.Copy(part, content)
		}
		if err == nil {
			err = form.Close()
		}
		sink.CloseWithError(err)
	}()
	return body, form.FormDataContentType()
}
