package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots/bucket"
	"github.com/cellar/cellar/internal/warnings"
)

const requestTimeout = 30 * time.Second

// quotaBackoff spreads ten tries over at most four seconds.
var quotaBackoff = wait.Backoff{Steps: 10, Duration: 25 * time.Millisecond, Factor: 1.5, Jitter: 1}

// cluster is one namespace of an API server. It does without client-go's
// generated clients, any of which links in every API group and registers them
// all at each start of the program.
type cluster struct {
	config     *rest.Config
	namespace  string
	log        warnings.Log
	parameters runtime.ParameterCodec
	pods       collection[corev1.Pod, corev1.PodList]
	leases     collection[coordinationv1.Lease, coordinationv1.LeaseList]

	bucket *bucket.Store // nil without one
	// lookAfter, if set, is told of each sandbox that may need saving before the next sweep.
	lookAfter func(lease, id string)
}

func connect(config Config) (*cluster, error) {
	if len(validation.IsDNS1123Label(config.Namespace)) > 0 {
		return nil, fmt.Errorf("%w: %.80q cannot be a namespace: use up to 63 lower-case letters, digits and hyphens", cellar.ErrInvalid, config.Namespace)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = config.Kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: config.Context})
	if config.Kubeconfig != "" { // a named file that is empty must not lead to the cluster that this process runs in
		file, err := rules.Load()
		if err != nil {
			return nil, fmt.Errorf("cannot read the kubeconfig: %w", err)
		}
		loader = clientcmd.NewNonInteractiveClientConfig(*file, config.Context, &clientcmd.ConfigOverrides{}, rules)
	}
	access, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured: name a kubeconfig that has one with kubernetes.Config.Kubeconfig or KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}

	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), metav1.AddMetaToScheme(scheme)); err != nil {
		return nil, err
	}
	access.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	access.UserAgent, access.WarningHandler = "cellar", rest.NoWarnings{}
	access.QPS = -1 // the API server's own queueing is fairer than 5 requests a second
	c := &cluster{config: access, namespace: config.Namespace, parameters: runtime.NewParameterCodec(scheme)}
	transport, err := rest.HTTPClientFor(access)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	c.pods.cluster, c.pods.name = c, "pods"
	c.leases.cluster, c.leases.name = c, "leases"
	if c.pods.client, err = c.client(transport, "/api", corev1.SchemeGroupVersion); err != nil {
		return nil, err
	}
	c.leases.client, err = c.client(transport, "/apis", coordinationv1.SchemeGroupVersion)
	return c, err
}

func (c *cluster) client(transport *http.Client, path string, version schema.GroupVersion) (*rest.RESTClient, error) {
	config := rest.CopyConfig(c.config)
	config.APIPath, config.GroupVersion = path, &version
	return rest.RESTClientForConfigAndClient(config, transport)
}

// explain adds the fix to a failed request.
func (c *cluster) explain(err error) error {
	var status apierrors.APIStatus
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case !errors.As(err, &status):
		return fmt.Errorf("cannot reach the Kubernetes API server at %s: %w", c.config.Host, err)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		_, detail, _ := strings.Cut(err.Error(), "exceeded quota: ")
		return fmt.Errorf("%w: the quota of namespace %s is full (%s): close a sandbox, wait for one to expire, or raise the ResourceQuota", cellar.ErrFull, c.namespace, detail)
	case lostQuotaRace(err): // not wrapped, or it would pass for a conflict over the object itself
		return fmt.Errorf("%w: too many requests are changing the quota of namespace %s at once: try again", cellar.ErrFull, c.namespace)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
		return fmt.Errorf("%w; bind this user to the Role in deploy/kubernetes/sandboxes.yaml", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s refused the credentials (%w): log in again, or check the kubeconfig", c.config.Host, err)
	case apierrors.IsNotFound(err) && status.Status().Details != nil && status.Status().Details.Kind == "namespaces":
		return fmt.Errorf("the cluster has no namespace %s: apply deploy/kubernetes/sandboxes.yaml, or name another with kubernetes.Config.Namespace", c.namespace)
	}
	return err
}

// lostQuotaRace reports whether the API server refused a request, and stored
// nothing, because it could not count it in a quota that something else was changing.
func lostQuotaRace(err error) bool {
	var status apierrors.APIStatus
	if !apierrors.IsConflict(err) || !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && strings.HasSuffix(details.Kind, "resourcequotas") // OpenShift has clusterresourcequotas too
}

// collection is the namespace's objects of one kind.
type collection[Object, List any] struct {
	cluster *cluster
	client  *rest.RESTClient
	name    string
}

func (c collection[Object, List]) request(verb string) *rest.Request {
	return c.client.Verb(verb).Namespace(c.cluster.namespace).Resource(c.name)
}

func fetch[T any](ctx context.Context, c *cluster, request *rest.Request) (*T, error) {
	reply := new(T)
	return reply, c.explain(request.Timeout(requestTimeout).Do(ctx).Into(any(reply).(runtime.Object)))
}

func (c collection[Object, List]) get(ctx context.Context, name string) (*Object, error) {
	return fetch[Object](ctx, c.cluster, c.request(http.MethodGet).Name(name))
}

func (c collection[Object, List]) list(ctx context.Context, options metav1.ListOptions) (*List, error) {
	return fetch[List](ctx, c.cluster, c.request(http.MethodGet).VersionedParams(&options, c.cluster.parameters))
}

// listMetadata is much lighter than list for pods, each of which carries the guest.
func (c collection[Object, List]) listMetadata(ctx context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	return fetch[metav1.PartialObjectMetadataList](ctx, c.cluster, c.request(http.MethodGet).VersionedParams(&options, c.cluster.parameters).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"))
}

// change makes a request whose reply is of no interest.
func (c collection[Object, List]) change(ctx context.Context, request *rest.Request) error {
	return c.cluster.explain(retry.OnError(quotaBackoff, lostQuotaRace, func() error {
		return request.Timeout(requestTimeout).Do(ctx).Error()
	}))
}

func (c collection[Object, List]) create(ctx context.Context, object *Object) error {
	return c.change(ctx, c.request(http.MethodPost).Body(object))
}

func (c collection[Object, List]) update(ctx context.Context, name string, object *Object) error {
	return c.change(ctx, c.request(http.MethodPut).Name(name).Body(object))
}

func (c collection[Object, List]) patch(ctx context.Context, name string, patch []byte) error {
	return c.change(ctx, c.request(http.MethodPatch).Name(name).SetHeader("Content-Type", "application/merge-patch+json").Body(patch))
}

// remove succeeds if the object is gone, or is no longer the one that options describe.
func (c collection[Object, List]) remove(ctx context.Context, name string, options *metav1.DeleteOptions) error {
	err := c.change(ctx, c.request(http.MethodDelete).Name(name).Body(options))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
