package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/snapshots"
)

// keptNamespace has a bucket of its own in the rig's MinIO.
type keptNamespace struct {
	*namespace
	bucket Bucket
	store  *minio.Client
}

func newKeptNamespace(t *testing.T) *keptNamespace {
	t.Helper()
	n := &keptNamespace{namespace: newNamespace(t)}
	address, err := url.Parse(os.Getenv("CELLAR_TEST_S3"))
	must(t, err)
	secret, _ := address.User.Password()
	n.bucket = Bucket{URL: "http://" + address.Host + "/" + n.name + "/saved", Region: "us-east-1", AccessKey: address.User.Username(), SecretKey: secret}
	n.store, err = minio.New(address.Host, &minio.Options{Creds: credentials.NewStaticV4(n.bucket.AccessKey, secret, ""), Region: n.bucket.Region})
	must(t, err)
	must(t, n.store.MakeBucket(t.Context(), n.name, minio.MakeBucketOptions{}))
	t.Cleanup(func() {
		must(t, n.store.RemoveBucketWithOptions(context.Background(), n.name, minio.RemoveBucketOptions{ForceDelete: true}))
	})
	return n
}

func (n *keptNamespace) withBucket(c *Config) { c.Bucket, c.Environment.Preload = n.bucket, []string{} }

func (n *keptNamespace) keeper(config cellar.Config) *cellar.Manager {
	manager := cellar.NewManager(n.backend(n.withBucket), config)
	n.t.Cleanup(func() { must(n.t, manager.Close()) })
	return manager
}

// objects gives the size of each of a tenant's below a folder, by key.
func (n *keptNamespace) objects(tenant, folder string) map[string]int64 {
	found := map[string]int64{}
	prefix := "saved/1/" + snapshots.Digest(tenant) + "/" + folder
	for object := range n.store.ListObjects(n.t.Context(), n.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		must(n.t, object.Err)
		found[object.Key] = object.Size
	}
	return found
}

func (n *keptNamespace) recordOf(sandbox *cellar.Sandbox) *record {
	n.t.Helper()
	records, _, err := n.admin.listRecords(n.t.Context(), labelID+"="+sandbox.ID())
	if len(records) != 1 {
		n.t.Fatalf("the sandbox has %d records: %v", len(records), err)
	}
	return records[0]
}

func get(t *testing.T, manager *cellar.Manager, id string) *cellar.Sandbox {
	t.Helper()
	sandbox, err := manager.Get(t.Context(), id)
	must(t, err)
	return sandbox
}

func TestSnapshotConformance(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	cellartest.TestSnapshots(t, func(*testing.T) cellar.Backend { return n.backend(n.withBucket) })
}

func TestAPausedSandboxHasNoPodAndAnyReplicaResumesIt(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	wide := cellar.Config{Spec: cellar.Spec{Network: cellar.Network{Allow: []string{"old.invalid"}}}}
	first, second := n.keeper(wide), n.keeper(cellar.Config{})
	sandbox := open(t, first, "key", cellar.Spec{Env: map[string]string{"PASSWORD": "sesame"}, Network: cellar.Network{Allow: []string{"own.invalid"}}})
	wantValue(t, sandbox, "import os\nnumbers = iter(range(9)); open('file', 'w').write('kept'); next(numbers)", "0")
	command, err := sandbox.Start(t.Context(), "sleep 600; echo sesame")
	must(t, err)
	must(t, sandbox.Pause(t.Context()))
	if result, err := command.Wait(t.Context()); err != nil || !strings.Contains(result.Hint, "paused") {
		t.Errorf("the command gave %+v (%v)", result, err)
	}

	other := get(t, second, sandbox.ID())
	runtime, err := other.Inspect(t.Context())
	must(t, err)
	listed, err := second.List(t.Context())
	if err != nil || len(listed) != 1 || !listed[0].Paused || time.Until(listed[0].Expires) < 29*24*time.Hour || !other.Info().Paused || len(runtime.Kernels) != 1 {
		t.Errorf("listed %+v (%v), with %+v", listed, err, runtime)
	}
	_, err = other.Peek().StatFile(t.Context(), "file")
	wantError(t, err, cellar.ErrPaused)
	if pods := n.podNames(); len(pods) > 0 {
		t.Errorf("a paused sandbox has the pods %v", pods)
	}
	// Release 1 reads this much of a record, refuses a later version, and leaves its lease alone.
	var head struct{ Version int }
	must(t, json.Unmarshal([]byte(n.recordOf(sandbox).stored.Annotations[recordAnnotation]), &head))
	if head.Version <= 1 {
		t.Error("release 1 would take the paused sandbox for lost")
	}
	_, err = get(t, n.replica(), sandbox.ID()).Run(t.Context(), "1")
	wantError(t, err, cellar.ErrUnsupported, "Config.Bucket")

	_, err = other.StatFile(t.Context(), "file")
	must(t, err)
	if leases := n.kubectl("get", "leases", "-o", "json"); strings.Contains(leases, "sesame") || !strings.Contains(leases, "PASSWORD") {
		t.Errorf("the lease must name the variable, and not have its value: %s", leases)
	}
	if get(t, first, sandbox.ID()).Info().Paused {
		t.Error("the first replica does not see the resume")
	}
	result := run(t, sandbox, "next(numbers), open('file').read(), os.environ['PASSWORD']")
	if result.Text != "(1, 'kept', 'sesame')" || result.State != cellar.StateRestored || !strings.Contains(result.Hint, "sleep 600") {
		t.Errorf("after the resume: %+v", result)
	}
	if result = run(t, other, "1"); result.State != cellar.StateKept {
		t.Errorf("the news was told twice: %+v", result)
	}
	if allowed := fmt.Sprint(n.recordOf(sandbox).Network.Allow); allowed != "[own.invalid]" {
		t.Errorf("with no default network today, the resumed sandbox may reach %s", allowed)
	}
	must(t, other.Reset(t.Context()))
	wantValue(t, sandbox, "import os\nos.environ['PASSWORD'], os.listdir()", "('sesame', [])")
	if parts := n.objects("", "parts/"); len(parts) > 0 {
		t.Errorf("a reset left %v", parts)
	}
}

func TestReplicasThatRaceToPauseAndResumeLoseNoCell(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	sandbox := open(t, n.keeper(cellar.Config{}), "", cellar.Spec{})
	wantValue(t, sandbox, "seen = []", "")
	replicas := []*cellar.Sandbox{sandbox, get(t, n.keeper(cellar.Config{}), sandbox.ID())}
	var cells atomic.Int32
	var done atomic.Bool
	var users, pausers sync.WaitGroup
	for _, replica := range replicas {
		users.Go(func() {
			for ; !done.Load(); time.Sleep(300 * time.Millisecond) {
				if result, err := replica.Run(t.Context(), "seen.append(1)", cellar.WithTimeout(patience)); err != nil || result.Status != cellar.StatusOK || result.State != cellar.StateKept {
					t.Errorf("a cell gave %+v (%v)", result, err)
					return
				}
				cells.Add(1)
			}
		})
		pausers.Go(func() {
			for range 2 {
				if err := replica.Pause(t.Context()); err != nil {
					t.Error(err)
				}
				if _, err := replica.ListFiles(t.Context(), ".", 1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	pausers.Wait()
	done.Store(true)
	users.Wait()
	wantValue(t, sandbox, "len(seen)", fmt.Sprint(cells.Load()))
	if pods := n.podNames(); len(pods) != 1 {
		t.Errorf("the races left the pods %v", pods)
	}
}

func TestTheTTLPausesAndALostPodGoesBackToItsLastSave(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	manager := n.keeper(cellar.Config{})
	sandbox := open(t, manager, "key", cellar.Spec{})
	wantValue(t, sandbox, "total = 1", "")
	wantValue(t, sandbox, "total += 1", "")
	eventually(t, "the save in the background", func() bool { return !n.recordOf(sandbox).Kept.Behind })
	pod := n.podOf(sandbox)
	result := sleepThen(t, sandbox, func() { must(t, n.admin.removePod(t.Context(), pod)) })
	if result.Status != cellar.StatusCrashed || result.State != cellar.StateRestored || !strings.Contains(result.Hint, "last save") {
		t.Errorf("the running cell gave %+v", result)
	}
	result = run(t, sandbox, "total += 1; total")
	if result.Text != "3" || result.State != cellar.StateRestored || result.Recovery.AfterCell != 2 || !strings.Contains(result.Hint, "after cell 2") {
		t.Errorf("the next cell gave %+v", result)
	}

	must(t, sandbox.Renew(t.Context(), time.Second))
	eventually(t, "the TTL to pause it", func() bool { return n.recordOf(sandbox).paused() })
	_, err := n.admin.updateRecord(t.Context(), n.recordOf(sandbox).leaseName(), "", func(r *record) error { r.Limits.TTL = time.Hour; return nil })
	must(t, err)
	again := open(t, n.keeper(cellar.Config{}), "key", cellar.Spec{})
	if result = run(t, again, "total"); result.Text != "3" || result.State != cellar.StateKept || again.ID() != sandbox.ID() {
		t.Errorf("after the TTL: %+v", result)
	}
}

func TestTheBucketSharesPartsWithinATenantAndErasesThem(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	manager := n.keeper(cellar.Config{StateQuota: 96 << 20})
	ann, bob := manager.Tenant("ann", 3), manager.Tenant("bob", 0)
	sandbox := open(t, ann, "key", cellar.Spec{Limits: cellar.Limits{Memory: 512 << 20}, Env: map[string]string{"GIVEN": "yes"}})
	shell := func(line string) {
		if result, err := sandbox.Shell(t.Context(), line); err != nil || result.Status != cellar.StatusOK {
			t.Fatalf("%s gave %+v (%v)", line, result, err)
		}
	}
	shell("head -c 8388608 /dev/urandom > large")
	first, err := sandbox.Snapshot(t.Context(), "name")
	must(t, err)
	shell("echo later > small")
	second, err := sandbox.Snapshot(t.Context(), "name")
	must(t, err)
	_, err = sandbox.Fork(t.Context(), 3)
	wantError(t, err, cellar.ErrFull, "quota of 3")
	if stored := (snapshots.Record{Parts: n.objects("ann", "")}).Size(); first.Size < 8<<20 || stored > first.Size+4<<20 {
		t.Errorf("two snapshots of %d bytes take %d", first.Size, stored)
	}
	_, _, err = bob.Open(t.Context(), "", cellar.Spec{Snapshot: second.ID})
	wantError(t, err, cellar.ErrNoSnapshot)

	shell("head -c 104857600 /dev/urandom > huge")
	wantError(t, sandbox.Pause(t.Context()), cellar.ErrDiskFull, "StateQuota")
	shell("rm huge")
	copied := open(t, ann, "", cellar.Spec{Snapshot: "name"})
	wantValue(t, copied, "import os\nsorted(os.listdir()), os.environ['GIVEN']", "(['large', 'small'], 'yes')")
	if limits := copied.Info().Limits; limits.Memory != 512<<20 {
		t.Errorf("the copy has the limits %+v", limits)
	}
	must(t, copied.Close())

	must(t, ann.Erase(t.Context(), "key"))
	eventually(t, "the bucket to be empty", func() bool { return len(n.objects("ann", "")) == 0 })
}

func TestDamageAndAgeAreReported(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	manager := n.keeper(cellar.Config{Retention: time.Hour})
	sandbox := open(t, manager, "key", cellar.Spec{})
	wantValue(t, sandbox, "total = 1", "")
	snapshot, err := sandbox.Snapshot(t.Context(), "")
	must(t, err)
	forks, err := sandbox.Fork(t.Context(), 2)
	must(t, err)
	eventually(t, "the saves to end", func() bool { k := n.recordOf(sandbox).Kept; return k.Saver == nil && !k.Behind })
	sweeper := n.backend(n.withBucket)
	defer func() { must(t, sweeper.Close()) }()
	before := len(n.objects("", "parts/"))
	stray := "saved/1/" + snapshots.Digest("") + "/parts/" + strings.Repeat("0", 64)
	put := func(key string, size int64) {
		_, err := n.store.PutObject(t.Context(), n.name, key, strings.NewReader(strings.Repeat("x", int(size))), size, minio.PutObjectOptions{})
		must(t, err)
	}
	put(stray, 1)
	must(t, sweeper.cluster.sweepBucket(t.Context(), time.Now()))
	if left := len(n.objects("", "parts/")); left != before+1 {
		t.Errorf("a sweep left %d of %d new parts", left, before+1)
	}

	for key, size := range n.objects("", "parts/") {
		put(key, size)
	}
	wantError(t, sandbox.Rollback(t.Context(), snapshot.ID), cellar.ErrDamaged, "fails its checksum")
	_, err = forks[0].Run(t.Context(), "total", cellar.WithTimeout(patience))
	wantError(t, err, cellar.ErrDamaged, "could not be resumed")

	_, err = n.admin.updateRecord(t.Context(), n.recordOf(forks[1]).leaseName(), "", func(r *record) error { r.Kept.Expires = time.Now(); return nil })
	must(t, err)
	_, err = manager.Get(t.Context(), forks[1].ID())
	wantError(t, err, cellar.ErrExpired, "paused for as long")
	must(t, sweeper.cluster.sweepBucket(t.Context(), time.Now().Add(2*time.Hour)))
	if records, parts := n.objects("", "records/"), n.objects("", "parts/"); len(records) != 1 || parts[stray] > 0 || len(parts) == 0 {
		t.Errorf("two hours later, only the live sandbox's save should be left: %v %v", records, parts)
	}
	wantValue(t, sandbox, "total", "1")
}

func TestWithoutABucketSnapshotsAreRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	_, _, err := n.replica().Open(t.Context(), "", cellar.Spec{AutoPause: true})
	wantError(t, err, cellar.ErrUnsupported, `"snapshots"`, "kubernetes.Config.Bucket")
	for cause, change := range map[string]func(*Bucket){
		"URL is malformed":    func(b *Bucket) { b.URL = "s3://bucket" },
		"has no bucket":       func(b *Bucket) { b.URL = strings.Replace(b.URL, n.name, "absent", 1) },
		"refused the request": func(b *Bucket) { b.SecretKey = "wrong" },
	} {
		config := n.config()
		config.Bucket = n.bucket
		change(&config.Bucket)
		_, err := New(t.Context(), config)
		wantError(t, err, nil, cause)
	}
}
