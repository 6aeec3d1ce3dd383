package docker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/moby/moby/api/types/build"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/text/terminal"
)

// built returns the image of a Dockerfile. Its tag is a hash of all that the build can read.
func (b *backend) built(ctx context.Context, wanted cellar.Environment) (prepared, error) {
	source, err := openBuildContext(wanted.Dockerfile)
	if err != nil {
		return prepared{}, err
	}
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, source.dockerfile)
	if err := source.archive(ctx, hash); err != nil {
		return prepared{}, err
	}
	tag := fmt.Sprintf("localhost/cellar-build:%x", hash.Sum(nil)[:16])
	return b.ensure(ctx, wanted, tag, func() error {
		_, _ = fmt.Fprintf(b.progress, "Building %s\n", terminal.Line(wanted.Dockerfile))
		if err := b.build(ctx, source, tag); err != nil {
			return fmt.Errorf("the build of %s failed: %s; correct the Dockerfile, or build it with `docker build` and name it with Environment.Image", wanted.Dockerfile, engineMessage(err))
		}
		return nil
	})
}

func (b *backend) build(ctx context.Context, source buildContext, tag string) error {
	archive, writer := io.Pipe()
	defer func() { _ = archive.Close() }()
	go func() { _ = writer.CloseWithError(source.archive(ctx, writer)) }()
	response, err := b.engine.ImageBuild(ctx, archive, client.ImageBuildOptions{
		Tags: []string{tag}, Dockerfile: source.dockerfile, Remove: true, ForceRemove: true, Version: build.BuilderV1,
	})
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	var output boot.Log
	pulls := pullProgress{out: b.progress, states: map[string]string{}}
	for messages := json.NewDecoder(response.Body); ; {
		var message jsonstream.Message
		if err := messages.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.Error != nil {
			return fmt.Errorf("%w (its last output: %s)", message.Error, output.LastLine())
		}
		pulls.show(message)
		// The builder colours a step's standard error.
		text := strings.NewReplacer("\x1b[91m", "", "\x1b[0m", "").Replace(message.Stream)
		_, _ = io.WriteString(b.progress, terminal.Escape(text))
		if !strings.HasPrefix(text, " --->") && !strings.Contains(strings.ToLower(text), "intermediate container") {
			_, _ = io.WriteString(&output, text)
		}
	}
}
