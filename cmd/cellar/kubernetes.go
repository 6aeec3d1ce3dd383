//go:build !slim

package main

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/kubernetes"
)

func init() { registerBackend("kubernetes", addKubernetesFlags) }

func addKubernetesFlags(flags *pflag.FlagSet) backendOpener {
	var own kubernetes.Config
	flags.StringVar(&own.Kubeconfig, "kubeconfig", "", "`FILE` that names the cluster for --backend kubernetes (default: as for kubectl)")
	flags.StringVar(&own.Context, "kube-context", "", "`NAME` of the kubeconfig's context to use")
	flags.StringVar(&own.Namespace, "kube-namespace", "", "`NAME` of the namespace for sandbox pods (default cellar-sandboxes)")
	flags.StringVar(&own.RuntimeClass, "kube-runtime-class", "", "`NAME` of the pods' RuntimeClass, such as gvisor")
	flags.Float64Var(&own.Reserve, "kube-reserve", 0, "`SHARE` of its memory and CPU limits that a pod requests (default 0.1)")
	flags.Var(durationValue(&own.StartTimeout), "kube-start-timeout", "time limit for scheduling a pod and pulling its image (default 5m)")
	flags.StringVar(&own.Bucket.URL, "kube-bucket", "", "`URL` of an S3-compatible bucket for snapshots and paused sandboxes, as https://HOST/BUCKET/PREFIX; keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	return func(ctx context.Context, config auto.Config) (cellar.Backend, error) {
		if config.Runtime != "" {
			return nil, errors.New("--runtime is Docker's: name a RuntimeClass with --kube-runtime-class")
		}
		own.Environment = defaultEnvironment(config)
		own.Environments, own.Spares, own.Progress = config.Environments, config.Spares, config.Progress
		return kubernetes.New(ctx, own)
	}
}
