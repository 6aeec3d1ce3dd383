package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
)

// attach reaches a pod's guest through the API server, so that a pod needs no open port.
// The pod's maker, whose bootstrap is Detached, sends the guest the same way.
func (c *cluster) attach(ctx context.Context, name string, bootstrap boot.Bootstrap) (*pod, error) {
	executor, err := c.executor(name, bootstrap.AttachCommand(bootstrap.Detached))
	if err != nil {
		return nil, err
	}
	life, hangUp := context.WithCancel(quietly(context.Background()))
	stdin, toGuest := io.Pipe()
	fromGuest, stdout := io.Pipe()
	var log boot.Log
	ended := make(chan error, 1)
	go func() {
		ended <- executor.StreamWithContext(life, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &log})
		_, _ = stdin.Close(), stdout.Close()
	}()
	if bootstrap.Detached {
		go bootstrap.Send(toGuest)
	}
	instance, err := client.Connect(ctx, execStream{fromGuest, toGuest, hangUp})
	if err == nil {
		return &pod{Instance: instance, cluster: c, name: name}, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err = upgradeCause(<-ended); isRefusal(err) {
		return nil, c.explain(err)
	}
	// Not ErrLost: that is for the pod's status to say.
	return nil, fmt.Errorf("cannot connect to pod %s: %s; %s", name, quote(fmt.Sprint(err)), log.LastLine())
}

// executor uses WebSocket, or SPDY where the API server or a proxy lacks that.
func (c *cluster) executor(name string, command []string) (remotecommand.Executor, error) {
	options := corev1.PodExecOptions{Container: containerName, Command: command, Stdin: true, Stdout: true, Stderr: true}
	url := c.pods.request(http.MethodPost).Name(name).SubResource("exec").VersionedParams(&options, c.parameters).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		// Over SPDY, a refusal comes back as mere text.
		return httpstream.IsUpgradeFailure(err) && !isRefusal(upgradeCause(err)) || httpstream.IsHTTPSProxyError(err)
	})
}

func upgradeCause(err error) error {
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		return failure.Cause
	}
	return err
}

// quietly keeps client-go from logging what it also returns.
func quietly(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

type execStream struct {
	*io.PipeReader
	*io.PipeWriter
	hangUp context.CancelFunc
}

func (s execStream) Close() error {
	s.hangUp()
	return errors.Join(s.PipeWriter.Close(), s.PipeReader.Close())
}
