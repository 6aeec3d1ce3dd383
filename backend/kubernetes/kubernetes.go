// Package kubernetes runs each sandbox in a pod. A process keeps nothing to
// itself, so any number can serve the same sandboxes, and a sandbox outlives
// them all until its TTL. With a bucket it is then paused, and has no pod.
//
// Pods are cut off from the network by the NetworkPolicy in deploy/kubernetes,
// and only if the cluster's CNI plugin enforces it. The back end probes that, and
// until it finds the network closed, [cellar.Info.Unenforced] lists it.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/snapshots/bucket"
	"github.com/cellar/cellar/internal/spares"
)

// Config sets up the back end. Only the environment's image is required.
type Config struct {
	// Environment is the default one, and Environments holds others by name.
	// Each has an Image with all its packages; a named one without takes the default's.
	Environment  cellar.Environment
	Environments map[string]cellar.Environment

	// Kubeconfig is a file's path. By default it is what kubectl would use: in a
	// pod, its service account. Context picks one of the file's contexts.
	Kubeconfig string
	Context    string
	// Namespace holds the sandboxes and should hold nothing else: "cellar-sandboxes".
	Namespace string
	// RuntimeClass selects a runtime such as gVisor or Kata, and with it any nodes that it is tied to.
	RuntimeClass string
	// Reserve is the share of its memory and CPU limits that a pod requests from
	// the scheduler: 0.1. At 1, nodes are never overcommitted.
	Reserve float64
	// StartTimeout bounds scheduling a pod, pulling its image and preloading: 5 min, at most 15.
	StartTimeout time.Duration

	// Bucket, if it has a URL, keeps snapshots and paused sandboxes. The TTL then
	// pauses a sandbox, and one whose pod is lost goes back to its last save.
	Bucket Bucket

	// Spares is how many pods this process keeps ready: 2 by default, none if negative.
	Spares int
	// Progress is told about slow steps, such as waiting for a node.
	Progress io.Writer
}

// Bucket is a place in an S3-compatible object store. It holds all that was in the sandboxes' memory.
type Bucket struct {
	// URL has the bucket's name as the start of its path: https://s3.eu-west-1.amazonaws.com/BUCKET/PREFIX.
	URL string
	// Region is by default AWS_REGION, or else what the store says.
	Region string
	// AccessKey and SecretKey are by default from AWS_ACCESS_KEY_ID and
	// AWS_SECRET_ACCESS_KEY, or from the IAM role of the pod's service account.
	AccessKey, SecretKey string
}

const (
	maxStartTimeout = 15 * time.Minute
	// warmTimeout keeps a cluster that has no room from holding up a server's start.
	warmTimeout = time.Minute
)

type backend struct {
	config       Config
	environments map[string]cellar.Environment
	cluster      *cluster
	pool         *spares.Pool[spares.Shape, *pod]
	warmed       sync.Map // the shapes whose spares never expire
	hostIndex    hostIndex
	network      networkCheck

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu          sync.Mutex
	lookedAfter map[string]bool // by id
}

// New connects to the cluster, and fails if it may not use the namespace.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	config.Namespace = cmp.Or(config.Namespace, "cellar-sandboxes")
	config.Reserve = cmp.Or(config.Reserve, 0.1)
	config.StartTimeout = cmp.Or(config.StartTimeout, 5*time.Minute)
	if !(config.Reserve > 0 && config.Reserve <= 1) {
		return nil, fmt.Errorf("%w: a pod cannot reserve %v of its limits: give a share above 0 and up to 1", cellar.ErrInvalid, config.Reserve)
	}
	if config.StartTimeout < 0 || config.StartTimeout > maxStartTimeout {
		return nil, fmt.Errorf("%w: the start timeout of %v is out of range: give up to %v", cellar.ErrInvalid, config.StartTimeout, maxStartTimeout)
	}
	poolSize, err := spares.Size(config.Spares)
	if err != nil {
		return nil, err
	}
	environments, err := checkEnvironments(config.Environment, config.Environments)
	if err != nil {
		return nil, err
	}
	cluster, err := connect(config)
	if err != nil {
		return nil, err
	}
	if _, err := cluster.leases.list(ctx, metav1.ListOptions{LabelSelector: ours, Limit: 1}); err != nil {
		return nil, err
	}
	if config.Bucket.URL != "" {
		if cluster.bucket, err = bucket.Open(ctx, bucket.Config(config.Bucket)); err != nil {
			return nil, err
		}
	}
	b := &backend{config: config, environments: environments, cluster: cluster, lookedAfter: map[string]bool{}}
	cluster.lookAfter = b.lookAfter
	b.life, b.end = context.WithCancel(context.Background())
	b.pool = spares.New(poolSize, &cluster.log, b.startSpare)
	b.background.Go(b.keepSweeping)
	return b, nil
}

func checkEnvironments(standard cellar.Environment, named map[string]cellar.Environment) (map[string]cellar.Environment, error) {
	all := map[string]cellar.Environment{"": standard}
	maps.Copy(all, named)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		environment := all[name]
		environment.Image = cmp.Or(environment.Image, standard.Image)
		err := boot.CheckEnvironment(environment)
		switch {
		case environment.Dockerfile != "":
			err = fmt.Errorf("%w: a cluster cannot build a Dockerfile: build and push the image, and name it with Environment.Image", cellar.ErrUnsupported)
		case len(environment.Packages) > 0:
			err = fmt.Errorf("%w: the kubernetes back end does not install packages (Environment.Packages): put them in the image, as deploy/sandbox/Dockerfile does", cellar.ErrUnsupported)
		case environment.Image == "":
			err = fmt.Errorf("%w: the kubernetes back end needs an image with Python 3.10 or later: name one with Environment.Image", cellar.ErrInvalid)
		}
		if err != nil && name != "" {
			err = fmt.Errorf("environment %q: %w", name, err)
		}
		if err != nil {
			return nil, err
		}
		all[name] = environment
	}
	return all, nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	const noHost = "a pod cannot see this machine's files; upload them, or put them in the image"
	capabilities := cellar.Capabilities{
		Name: "kubernetes", Doubts: b.network.doubts,
		Features: append(client.Features(), cellar.FeatureIsolation, cellar.FeatureNetwork, cellar.FeatureSecrets, cellar.FeatureRecovery,
			cellar.FeatureMemoryLimit, cellar.FeatureStrictMemory, cellar.FeatureDiskLimit, cellar.FeatureCPULimit),
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation:      "by a restricted pod; its network is closed only if the namespace has a deny-all NetworkPolicy and the CNI plugin enforces it",
			cellar.FeaturePackages:       "put them in the image, as deploy/sandbox/Dockerfile does",
			cellar.FeatureMounts:         noHost,
			cellar.FeatureWorkspaces:     noHost,
			cellar.FeatureMemoryRecovery: "not promised: on cgroup v2, Kubernetes ends the whole pod if memory grows faster than the supervisor checks it",
			cellar.FeatureMemoryLimit:    "by the supervisor, under the pod's limit",
			cellar.FeatureDiskLimit:      "by the size of a volume in memory",
			cellar.FeatureCPULimit:       "by the pod's limit",
			cellar.FeatureProcessLimit:   "not every runtime honours the rlimit; set podPidsLimit on the kubelets",
		},
	}
	capabilities.Notes[cellar.FeatureSnapshots] = "name an S3-compatible bucket to keep them in, with kubernetes.Config.Bucket"
	if b.config.Bucket.URL != "" {
		capabilities.Features = append(capabilities.Features, cellar.FeatureSnapshots)
		capabilities.Notes[cellar.FeatureSnapshots] = client.SnapshotNote(b.imageObstacle())
	}
	if b.config.RuntimeClass == "" {
		capabilities.Features = append(capabilities.Features, cellar.FeatureProcessLimit)
		capabilities.Notes[cellar.FeatureProcessLimit] = "by an rlimit on the pod's own user id"
	}
	return capabilities
}

// imageObstacle is a guess, as the nodes may be of any kind: it takes them to be like this machine. A resume names what it lacks in any case.
func (b *backend) imageObstacle() string {
	if class := strings.ToLower(b.config.RuntimeClass); strings.Contains(class, "gvisor") || strings.Contains(class, "runsc") {
		return "gVisor cannot capture a process"
	}
	return client.HostObstacle()
}

// Warm also waits for the network probe. It does not fail for want of room: the sandboxes that fill the cluster must still be served.
func (b *backend) Warm(ctx context.Context, request cellar.Request) error {
	b.cluster.log.Use(request.Logger)
	wanted, err := spares.ShapeOf(request.Spec, b.environments)
	if err != nil {
		return err
	}
	b.warmed.Store(wanted, true)
	limited, cancel := context.WithTimeout(ctx, warmTimeout)
	defer cancel()
	if err = b.pool.Fill(limited, wanted); err == nil {
		b.checkNetwork()
		b.network.wait(limited)
	}
	if err != nil && ctx.Err() == nil && (errors.Is(err, cellar.ErrFull) || limited.Err() != nil) {
		b.progress("going on before the spare pods are ready: %v", err)
		return nil
	}
	return err
}

func (b *backend) progress(format string, args ...any) {
	if b.config.Progress != nil {
		_, _ = fmt.Fprintf(b.config.Progress, format+"\n", args...)
	}
}

func (b *backend) Close() error {
	b.mu.Lock()
	b.end()
	b.mu.Unlock()
	b.pool.Close()
	b.background.Wait()
	return nil
}
