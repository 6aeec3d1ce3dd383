package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// runJob runs a cell in a sandbox of its own, which is all that a stateless back end offers.
func runJob(ctx context.Context, manager *cellar.Manager, code string, attachments []attachment, options []cellar.Option) (*cellar.Result, fileSource, error) {
	job, spec := cellar.Job{Code: code}, manager.Spec()
	room := spec.Limits.Disk
	for _, attachment := range attachments {
		content, err := unlessStopped(ctx, func() ([]byte, error) { return readAtMost(attachment.path, room+1) })
		if err != nil {
			return nil, nil, explainFileError("attach", attachment.path, err)
		}
		if room -= int64(len(content)); room < 0 {
			return nil, nil, fmt.Errorf("cannot attach %s: the files take over %s; attach less", attachment.path, bytesize.Format(spec.Limits.Disk))
		}
		job.Files = append(job.Files, cellar.File{Path: attachment.name, Content: content})
	}
	result, err := manager.RunOnce(ctx, job, options...)
	return result, jobFiles{spec, result}, err
}

func readAtMost(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, size))
}

// jobFiles serves a job's files from its result, as its sandbox is gone.
type jobFiles struct {
	spec   cellar.Spec
	result *cellar.Result
}

func (j jobFiles) Spec() cellar.Spec { return j.spec }

func (j jobFiles) ReadFile(_ context.Context, path string) (io.ReadCloser, error) {
	for _, file := range j.result.Files {
		if file.Path == path && file.Content != nil {
			return io.NopCloser(bytes.NewReader(file.Content)), nil
		}
	}
	return nil, fmt.Errorf("a stateless cell returns at most %s of files: write less, or use a back end with state", bytesize.Format(int64(j.spec.Limits.FileContents)))
}
