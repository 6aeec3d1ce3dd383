package vertex

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/hosted"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

// sandbox is a guest in one of the service's sandbox environments.
type sandbox struct {
	*hosted.Session
	api  *api
	name string
	// owned is set if this process made the environment. shared is set if the guest stays in someone else's after Close.
	owned, shared bool
}

// chunk is the code, the console's output, or a file.
type chunk struct {
	MIMEType string `json:"mimeType"`
	Data     []byte `json:"data"`
	Metadata struct {
		Attributes map[string][]byte `json:"attributes"`
	} `json:"metadata,omitzero"`
}

// execute is a [hosted.Service].
func (s *sandbox) execute(ctx, extended context.Context, program hosted.Program) (hosted.Printed, error) {
	code, _ := json.Marshal(object{"code": program.Code}) // a string always encodes
	inputs := []chunk{{MIMEType: "application/json", Data: code}}
	for name, content := range program.Files {
		file := chunk{MIMEType: "application/octet-stream", Data: content}
		file.Metadata.Attributes = map[string][]byte{"file_name": []byte(name)}
		inputs = append(inputs, file)
	}
	var reply struct{ Outputs []chunk }
	request := cloudapi.Request{Method: http.MethodPost, Path: version + s.name + ":execute", Body: object{"inputs": inputs}, Extended: extended, Slow: true}
	if err := s.api.Do(ctx, request, &reply); err != nil {
		if s.hasEnded(extended, cloudapi.Refused(err)) {
			return hosted.Printed{}, fmt.Errorf("the %w on Vertex AI, or was deleted there", cellar.ErrExpired)
		}
		return hosted.Printed{}, s.api.explain("run code", err)
	}
	printed := hosted.Printed{Files: map[string][]byte{}}
	for _, output := range reply.Outputs {
		var console struct {
			Out string `json:"msg_out"`
			Err string `json:"msg_err"`
		}
		if name, isFile := output.Metadata.Attributes["file_name"]; isFile {
			printed.Files[string(name)] = output.Data
		} else if json.Unmarshal(output.Data, &console) == nil {
			printed.Stdout += console.Out
			printed.Stderr += console.Err
		}
	}
	return printed, nil
}

// hasEnded reports whether a refusal to execute was because the environment is gone.
func (s *sandbox) hasEnded(ctx context.Context, refusal cloudapi.Refusal) bool {
	if refusal.Code != "FAILED_PRECONDITION" {
		return isMissing(refusal.Status, refusal.Code)
	}
	var environment struct{ State string }
	refusal = cloudapi.Refused(s.api.Do(ctx, cloudapi.Request{Method: http.MethodGet, Path: version + s.name, Repeatable: true}, &environment))
	switch environment.State {
	case "STATE_DEPROVISIONING", "STATE_TERMINATED", "STATE_DELETED":
		return true
	}
	return isMissing(refusal.Status, refusal.Code)
}

// keepAlive leaves the TTL to the manager, which may renew or lengthen it. The
// service's own, which each execution restarts, then only cleans up after a process that died.
func (s *sandbox) keepAlive(interval time.Duration) {
	for life := s.Life(); cloudapi.Sleep(life, interval) == nil; {
		_ = s.Ping(life) // the next call reports a failure that lasts
	}
}

func (s *sandbox) ID() string { return "" }
func (s *sandbox) Detach()    {}

func (s *sandbox) Renew(context.Context, time.Duration) error { return s.Err() }

func (s *sandbox) Reset(ctx context.Context) error {
	if s.shared {
		return s.Restart(ctx)
	}
	return cellar.ErrUnsupported // so the manager makes another
}

func (s *sandbox) Close(ctx context.Context) error {
	if !s.owned {
		return s.Leave(ctx)
	}
	s.End()
	return s.delete(ctx)
}

func (s *sandbox) delete(ctx context.Context) error {
	if !s.owned {
		return nil
	}
	return s.api.delete(ctx, s.name)
}
