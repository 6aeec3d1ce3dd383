package vertex

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/cellar/cellar/internal/hosted"
	"github.com/cellar/cellar/internal/hosted/checks"
)

// Checks implements [checks.Checker].
func (b *backend) Checks() ([]checks.Step, func()) {
	s := &sandbox{api: b.api, name: b.borrowed}
	steps := []checks.Step{{Name: "get a token", Try: func(ctx context.Context) error { return b.api.Authorize(ctx, http.Header{}) }}}
	if b.borrowed == "" {
		steps = append(steps, checks.Step{Name: "make a sandbox", Try: func(ctx context.Context) (err error) {
			s.name, err = b.createSandbox(ctx, "doctor", 10*shortestTTL)
			s.owned = err == nil
			return err
		}})
	}
	steps = append(steps, hosted.Checks(func(ctx context.Context, code string) (string, error) {
		printed, err := s.execute(ctx, ctx, hosted.Program{Code: code})
		return printed.Stdout + printed.Stderr, err
	}, true)...)
	steps = append(steps, checks.Step{Name: "send and return a file", Try: s.tryFiles})
	if b.borrowed == "" {
		steps = append(steps, checks.Step{Name: "delete the sandbox", Optional: true, Try: func(ctx context.Context) error {
			defer func() { s.owned = false }()
			return s.delete(ctx)
		}})
	}
	return steps, func() { b.api.log.Removal(s.delete(context.Background())) }
}

func (s *sandbox) tryFiles(ctx context.Context) error {
	content := []byte("\x00\xff\r\n")
	printed, err := s.execute(ctx, ctx, hosted.Program{
		Code:  "__import__('shutil').copy('cellar-doctor-in.bin', 'cellar-doctor-out.bin')\n__import__('os').remove('cellar-doctor-in.bin')",
		Files: map[string][]byte{"cellar-doctor-in.bin": content},
	})
	if err != nil {
		return err
	}
	if !bytes.Equal(printed.Files["cellar-doctor-out.bin"], content) {
		return errors.New("a file that was sent and copied did not come back, so long cells, large results and files would fail; use another back end")
	}
	_, err = s.execute(ctx, ctx, hosted.Program{Code: "__import__('os').remove('cellar-doctor-out.bin')"})
	return err
}
