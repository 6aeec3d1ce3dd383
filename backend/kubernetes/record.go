package kubernetes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cellar/cellar"
)

const (
	recordAnnotation = "cellar/record"
	// recordVersion rises when a release could no longer serve its successor's sandboxes, by a
	// change to the record or to the guest's protocol. A lease's name, labels and holder never change.
	// Only a sandbox with a bucket needs version 2, so the others keep 1.
	recordVersion = 2
	// maxRecordSize leaves room under Kubernetes' 256 KiB for an object's annotations.
	maxRecordSize = 240 << 10
	maxConflicts  = 20
)

// record is what any process needs to serve a sandbox. It is kept in a Lease
// named after the key, so only one of those who race for a key can store
// theirs. It is stored only once its pod is ready, so nobody waits on a
// process that may have died.
type record struct {
	Version     int               `json:"version"`
	ID          string            `json:"id"`
	Key         string            `json:"key,omitempty"`
	Tenant      string            `json:"tenant,omitempty"`
	Environment string            `json:"environment,omitempty"`
	Python      string            `json:"python,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Limits      limits            `json:"limits"`
	Network     cellar.Network    `json:"network"`
	Functions   []declaration     `json:"functions,omitempty"`
	Secrets     []secret          `json:"secrets,omitempty"`
	// Variables names those of the spec. Their values may be secrets, and are only in the pod and the bucket.
	Variables  []string         `json:"variables,omitempty"`
	NoRecovery bool             `json:"no_recovery,omitempty"`
	Fresh      bool             `json:"fresh_interpreter,omitempty"`
	Strict     bool             `json:"strict_memory,omitempty"`
	Previews   []cellar.Preview `json:"previews,omitempty"`
	// Ending is kept for a while, so that the sandbox's next user is told.
	Ending *ending `json:"ending,omitempty"`
	Kept   *kept   `json:"kept,omitempty"`

	pod           string
	created, used time.Time
	stored        metav1.ObjectMeta
}

// limits is [cellar.Limits] as it is stored, whatever form that takes elsewhere.
type limits struct {
	Timeout      time.Duration `json:"timeout_ns"`
	ShellTimeout time.Duration `json:"shell_timeout_ns"`
	TTL          time.Duration `json:"ttl_ns"`
	MaxLife      time.Duration `json:"max_life_ns"`
	Memory       int64         `json:"memory"`
	Disk         int64         `json:"disk"`
	Processes    int           `json:"processes"`
	CPUs         float64       `json:"cpus"`
	Code         int           `json:"code"`
	Output       int           `json:"output"`
	Displays     int           `json:"displays"`
	FileContents int           `json:"file_contents"`
}

type declaration struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"`
}

// secret is all of one but its value, which each process has from its own settings.
type secret struct {
	Name   string   `json:"name"`
	Hosts  []string `json:"hosts"`
	Header string   `json:"header,omitempty"`
	// Own keeps a sandbox's secret from getting the value of an operator's that has its name.
	Own bool `json:"own,omitempty"`
}

func (b *backend) newRecord(request cellar.Request) *record {
	spec := request.Spec
	r := &record{
		Version: 1, ID: request.ID, Key: request.Key, Tenant: request.Tenant, Environment: spec.Environment,
		Python: b.environments[spec.Environment].Python, Metadata: spec.Metadata, Limits: limits(spec.Limits), Network: spec.Network,
		Variables: slices.Sorted(maps.Keys(spec.Env)), NoRecovery: spec.NoRecovery, Fresh: spec.FreshInterpreter, Strict: spec.StrictMemory,
	}
	for _, function := range spec.Functions {
		r.Functions = append(r.Functions, declaration{function.Name, function.Description, function.Schema})
	}
	for _, each := range spec.Secrets {
		r.Secrets = append(r.Secrets, secret{each.Name, each.Hosts, each.Header, request.OwnsSecret(each.Name)})
	}
	if keeping := request.Keeping; b.cluster.bucket != nil && !request.OneCell {
		r.Version, r.Kept = recordVersion, &kept{Retention: keeping.Retention, Quota: keeping.Quota, Asked: limits(request.Asked), Network: keeping.Network}
	}
	return r
}

// spec is the sandbox's, without its variables. Its host functions and secrets are those of the
// same name that this process was given. A secret is taken whole, so a lease cannot send a value elsewhere.
func (r *record) spec(given cellar.Request) cellar.Spec {
	functions := given.Spec.Functions
	spec := cellar.Spec{Environment: r.Environment, Limits: cellar.Limits(r.Limits), Network: r.Network, NoRecovery: r.NoRecovery, FreshInterpreter: r.Fresh, StrictMemory: r.Strict}
	for _, declared := range r.Functions {
		function := cellar.Function{Name: declared.Name, Description: declared.Description, Schema: declared.Schema}
		function.Call = func(context.Context, json.RawMessage) (any, error) {
			return nil, fmt.Errorf("%s belongs to the process that made this sandbox, and another is serving it now", declared.Name)
		}
		if i := slices.IndexFunc(functions, func(f cellar.Function) bool { return f.Name == declared.Name }); i >= 0 {
			function = functions[i]
		}
		spec.Functions = append(spec.Functions, function)
	}
	for _, stored := range r.Secrets {
		held := cellar.Secret{Name: stored.Name, Hosts: stored.Hosts, Header: stored.Header} // without a value, the proxy refuses its use
		i := slices.IndexFunc(given.Spec.Secrets, func(s cellar.Secret) bool { return s.Name == stored.Name })
		if i >= 0 && given.OwnsSecret(stored.Name) == stored.Own {
			held = given.Spec.Secrets[i]
		}
		spec.Secrets = append(spec.Secrets, held)
	}
	return spec
}

func (r *record) info() cellar.Info {
	expires := r.used.Add(r.Limits.TTL)
	if r.paused() {
		expires = r.Kept.Expires
	}
	if end := r.created.Add(r.Limits.MaxLife); r.Limits.MaxLife > 0 && end.Before(expires) {
		expires = end
	}
	return cellar.Info{ID: r.ID, Key: r.Key, Environment: r.Environment, Metadata: r.Metadata, Created: r.created, Expires: expires, Paused: r.paused(), Limits: cellar.Limits(r.Limits)}
}

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:20])
}

func keyLease(tenant, key string) string { return "cellar-key-" + digest(tenant, key) }

func (r *record) leaseName() string {
	if r.Key == "" {
		return "cellar-" + r.ID
	}
	return keyLease(r.Tenant, r.Key)
}

func (r *record) lease() (*coordinationv1.Lease, error) {
	encoded, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxRecordSize && r.stored.ResourceVersion == "" { // later it gains only a few KiB
		return nil, fmt.Errorf("%w: the sandbox's metadata and function declarations take %d bytes: keep them within %d", cellar.ErrInvalid, len(encoded), maxRecordSize)
	}
	meta := *r.stored.DeepCopy()
	meta.Name = r.leaseName()
	metav1.SetMetaDataAnnotation(&meta, recordAnnotation, string(encoded))
	metav1.SetMetaDataLabel(&meta, labelManager, "cellar")
	metav1.SetMetaDataLabel(&meta, labelID, r.ID)
	metav1.SetMetaDataLabel(&meta, labelTenant, digest(r.Tenant))
	if r.Ending != nil {
		metav1.SetMetaDataLabel(&meta, labelEnded, fmt.Sprint(time.Now().Unix()))
	}
	return &coordinationv1.Lease{ObjectMeta: meta, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: &r.pod, AcquireTime: &metav1.MicroTime{Time: r.created}, RenewTime: &metav1.MicroTime{Time: r.used},
	}}, nil
}

// isNewer reports whether a later release made the lease, as it may during a rolling upgrade.
func isNewer(lease *coordinationv1.Lease) bool {
	var head struct{ Version int }
	return json.Unmarshal([]byte(lease.Annotations[recordAnnotation]), &head) == nil && head.Version > recordVersion
}

func decodeRecord(lease *coordinationv1.Lease) (*record, error) {
	if isNewer(lease) {
		return nil, errors.New("a later release of Cellar made this sandbox: upgrade this replica")
	}
	r, spec := &record{stored: lease.ObjectMeta}, lease.Spec
	if json.Unmarshal([]byte(lease.Annotations[recordAnnotation]), r) != nil || r.leaseName() != lease.Name ||
		spec.HolderIdentity == nil || spec.AcquireTime == nil || spec.RenewTime == nil {
		return nil, fmt.Errorf("the lease %s is damaged: remove it with `kubectl -n %s delete lease %[1]s`", lease.Name, lease.Namespace)
	}
	r.pod, r.created, r.used = *spec.HolderIdentity, spec.AcquireTime.Time, spec.RenewTime.Time
	return r, nil
}

// getRecord returns ErrNotFound unless the lease exists and, if id is given, is that sandbox's.
func (c *cluster) getRecord(ctx context.Context, name, id string) (*record, error) {
	lease, err := c.leases.get(ctx, name)
	if apierrors.IsNotFound(err) || err == nil && id != "" && lease.Labels[labelID] != id {
		return nil, cellar.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return decodeRecord(lease)
}

// listRecords leaves out damaged leases, which would otherwise spoil every
// listing. Those of a later release it returns unread.
func (c *cluster) listRecords(ctx context.Context, selector string) (records []*record, newer []coordinationv1.Lease, err error) {
	leases, err := c.leases.list(ctx, metav1.ListOptions{LabelSelector: ours + "," + selector})
	if err != nil {
		return nil, nil, err
	}
	for _, lease := range leases.Items {
		if r, err := decodeRecord(&lease); err == nil {
			records = append(records, r)
		} else if isNewer(&lease) {
			newer = append(newer, lease)
		}
	}
	return records, newer, nil
}

// storeRecord fails with a conflict if the lease has changed since it was read.
func (c *cluster) storeRecord(ctx context.Context, r *record) error {
	lease, err := r.lease()
	if err != nil {
		return err
	}
	if lease.ResourceVersion == "" {
		return c.leases.create(ctx, lease)
	}
	return c.leases.update(ctx, lease.Name, lease)
}

// updateRecord changes the record of a sandbox that has not ended, unless change fails, and returns it.
func (c *cluster) updateRecord(ctx context.Context, name, id string, change func(*record) error) (*record, error) {
	for conflicts := 0; ; conflicts++ {
		r, err := c.getRecord(ctx, name, id)
		if err != nil {
			return nil, err
		}
		if r.Ending != nil {
			return nil, r.Ending
		}
		if err := change(r); err != nil {
			return r, err
		}
		if err := c.storeRecord(ctx, r); !isStale(err) || conflicts == maxConflicts {
			return r, err
		}
	}
}

func isStale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

// markEnded records why a sandbox ended, and then deletes its pod and its saved state.
func (c *cluster) markEnded(ctx context.Context, r *record, why *ending) error {
	r.Ending = why
	if err := c.storeRecord(ctx, r); err != nil {
		return err
	}
	c.log.Removal(c.removePod(ctx, r.pod)) // the sweep tries again
	if r.Kept != nil {
		c.discard(ctx, r.Tenant, r.saves())
	}
	return nil
}

// removeRecord leaves alone a lease that has since gone to the key's next sandbox.
func (c *cluster) removeRecord(ctx context.Context, stored metav1.ObjectMeta) error {
	return c.leases.remove(ctx, stored.Name, metav1.NewPreconditionDeleteOptions(string(stored.UID)))
}
