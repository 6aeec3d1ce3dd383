package rest

import (
	"bufio"
	"cmp"
	"io"
)

func folderPath(x *exchange) string { return cmp.Or(x.Request.PathValue("path"), ".") }

func writeFolder(x *exchange) error {
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	if err := x.UploadArchive(sandbox, folderPath(x), x.Body); err != nil {
		return err
	}
	return x.NoContent()
}

func readFolder(x *exchange) error {
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	archive, writer := io.Pipe()
	defer func() { _ = archive.Close() }()
	ctx, folder := x.Ctx, folderPath(x)
	go func() { _ = writer.CloseWithError(sandbox.ReadArchive(ctx, folder, writer)) }()
	// A refusal comes before the first byte, and gets its own status.
	buffered := bufio.NewReaderSize(archive, 64<<10)
	if _, err := buffered.Peek(1); err != nil {
		return err
	}
	return x.SendAttachment("folder.tar", buffered)
}
