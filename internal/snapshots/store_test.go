package snapshots

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func want(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
}

// save stores the contents as parts of a new folder, and returns the first one's name.
func save(t *testing.T, tenant Tenant, id string, life time.Duration, contents ...string) (folder *Folder, first string) {
	t.Helper()
	folder = tenant.Folder(Snapshots, id)
	want(t, folder.Create(), nil)
	defer folder.Release()
	writer := folder.NewWriter()
	for i, content := range contents {
		if name := must(writer.Add(strings.NewReader(content))); i == 0 {
			first = name
		}
	}
	want(t, folder.Write(Record{Expires: time.Now().Add(life), Parts: writer.Parts, About: json.RawMessage("{}")}), nil)
	return folder, first
}

func read(folder *Folder, name string) (string, error) {
	file, err := folder.Open(name)
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(file)
	return string(content), errors.Join(err, file.Close())
}

func TestAPartIsStoredOnceAndGoesWithItsLastUse(t *testing.T) {
	tenant := must(Open(t.TempDir(), 3<<20)).Tenant("ann")
	large := strings.Repeat("x", 2<<20)
	first, name := save(t, tenant, "a", time.Hour, large)
	second, _ := save(t, tenant, "b", time.Hour, large) // two would be over the quota
	_, err := second.NewWriter().Add(strings.NewReader(large + "y"))
	want(t, err, ErrQuota)
	want(t, first.Remove(), nil)
	if must(read(second, name)) != large {
		t.Error("removing one save changed the other")
	}
	want(t, second.Remove(), nil)
	if used, left := tenant.Used(), names(filepath.Join(tenant.path, "parts")); used != 0 || len(left) > 0 {
		t.Errorf("%d bytes and %v are left", used, left)
	}
}

func TestAChecksumGetsNobodyAnotherFoldersPart(t *testing.T) {
	store := must(Open(t.TempDir(), 1<<20))
	own, name := save(t, store.Tenant("ann"), "a", time.Hour, "secret")
	want(t, own.NewWriter().Keep(name), nil)
	for _, tenant := range []string{"ann", "bob"} {
		other, _ := save(t, store.Tenant(tenant), "b", time.Hour)
		for _, name := range []string{name, "../../a/parts/" + name, "../record"} {
			want(t, other.NewWriter().Keep(name), ErrDamaged)
		}
	}
	if info := must(os.Stat(store.path)); info.Mode().Perm() != 0o700 && runtime.GOOS != "windows" {
		t.Errorf("the store has the mode %v", info.Mode())
	}
}

func TestDamageIsFoundAndNotPassedOn(t *testing.T) {
	tenant := must(Open(t.TempDir(), 1<<20)).Tenant("")
	folder, name := save(t, tenant, "a", time.Hour, "whole")
	part := folder.file("parts", name)
	want(t, errors.Join(os.Chmod(part, 0o600), os.WriteFile(part, []byte("cut"), 0o600)), nil)
	_, err := read(folder, name)
	want(t, err, ErrDamaged)
	if later, _ := save(t, tenant, "b", time.Hour, "whole"); must(read(later, name)) != "whole" {
		t.Error("a later save took the damaged part")
	}
	record := must(os.ReadFile(folder.file("record")))
	want(t, os.WriteFile(folder.file("record"), []byte(strings.Replace(string(record), ":5", ":6", 1)+" "), 0o600), nil)
	_, err = folder.Read()
	want(t, err, ErrDamaged)
}

func TestASweepDeletesWhatExpiredOrWasCutOff(t *testing.T) {
	store := must(Open(t.TempDir(), 1<<20))
	tenant := store.Tenant("")
	kept, name := save(t, tenant, "kept", time.Hour, "kept")
	stray := must(kept.NewWriter().Add(strings.NewReader("of a save that was cut off")))
	expired, _ := save(t, tenant, "expired", -time.Second, "expired")
	running, _ := save(t, tenant, "running", -time.Second, "running")
	want(t, running.Hold(), nil)
	defer running.Release()
	want(t, tenant.Folder(Snapshots, "running").Hold(), ErrHeld)
	store.Sweep(t.Context())

	_, err := expired.Read()
	want(t, err, fs.ErrNotExist)
	_, err = read(kept, stray)
	want(t, err, ErrDamaged)
	if must(read(kept, name)) != "kept" || !running.Exists() {
		t.Error("the sweep deleted what is in use")
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	want(t, os.Mkdir(filepath.Join(dir, "2"), 0o700), nil)
	if _, err := Open(dir, 1); err == nil || !strings.Contains(err.Error(), "later Cellar") {
		t.Errorf("got %v", err)
	}
}

func TestKeptPartsCountAgainstASavesLimit(t *testing.T) {
	folder, name := save(t, must(Open(t.TempDir(), 1<<20)).Tenant(""), "one", time.Hour, "a part")
	writer := folder.NewWriter()
	for i := range MaxParts {
		writer.Parts[strconv.Itoa(i)] = 1
	}
	want(t, writer.Keep(name), errTooManyParts)
	want(t, folder.NewWriter().Keep(name), nil)
}

func TestSavesThatRaceToAddAPartShareOneFile(t *testing.T) {
	tenant := must(Open(t.TempDir(), 1<<30)).Tenant("ann")
	content, folders := strings.Repeat("x", 1<<20), make([]*Folder, 8)
	var name string
	for round := range 10 {
		var arrived, saves sync.WaitGroup
		arrived.Add(len(folders))
		for i := range folders {
			folders[i] = tenant.Folder(Snapshots, strconv.Itoa(round*10+i))
			want(t, folders[i].Create(), nil)
			defer folders[i].Release()
			saves.Go(func() {
				reader := io.MultiReader(strings.NewReader(content+strconv.Itoa(round)), meeting{&arrived})
				if added := must(folders[i].NewWriter().Add(reader)); i == 0 {
					name = added
				}
			})
		}
		saves.Wait()
		if count := links(filepath.Join(tenant.path, "parts", name)); count != 0 && count != uint64(len(folders)+1) {
			t.Fatalf("%d of %d saves have the copy that the quota counts", count-1, len(folders))
		}
	}
}

// meeting is an empty reader, which ends once all have come to it.
type meeting struct{ all *sync.WaitGroup }

func (m meeting) Read([]byte) (int, error) {
	m.all.Done()
	m.all.Wait()
	return 0, io.EOF
}

func TestALargeRecordCountsAgainstTheQuota(t *testing.T) {
	dir := t.TempDir()
	tenant := must(Open(dir, 1<<20)).Tenant("ann")
	record := Record{Expires: time.Now().Add(time.Hour), About: json.RawMessage(strconv.Quote(strings.Repeat("x", 600<<10)))}
	first, _ := save(t, tenant, "a", time.Hour)
	second, _ := save(t, tenant, "b", time.Hour)
	want(t, first.Write(record), nil)
	want(t, second.Write(record), ErrQuota)
	if counted := must(Open(dir, 1<<20)).Tenant("ann").Used(); counted != tenant.Used() {
		t.Errorf("the next process counts %d bytes, and this one %d", counted, tenant.Used())
	}
	want(t, first.Remove(), nil)
	want(t, second.Write(record), nil)
}

func TestWhatAnotherProcessDeletedMakesRoomAtOnce(t *testing.T) {
	dir := t.TempDir()
	ours, theirs := must(Open(dir, 1<<20)).Tenant("ann"), must(Open(dir, 1<<20)).Tenant("ann")
	theirs.Used() // it counts now, and so misses the next save
	save(t, ours, "a", time.Hour, strings.Repeat("a", 600<<10))
	want(t, theirs.Folder(Snapshots, "a").Remove(), nil)
	if used := theirs.Used(); used != 0 {
		t.Errorf("the other process counts %d bytes", used)
	}
	save(t, ours, "b", time.Hour, strings.Repeat("b", 600<<10))
}

func TestSavesAtOneTimeStayWithinTheQuota(t *testing.T) {
	for range 10 {
		tenant := must(Open(t.TempDir(), 7<<19)).Tenant("ann")
		var arrived, saves sync.WaitGroup
		arrived.Add(8)
		for i := range 8 {
			folder := tenant.Folder(Snapshots, strconv.Itoa(i))
			want(t, folder.Create(), nil)
			defer folder.Release()
			saves.Go(func() {
				content := strings.NewReader(strings.Repeat(strconv.Itoa(i), 1<<20))
				if _, err := folder.NewWriter().Add(io.MultiReader(content, meeting{&arrived})); err != nil && !errors.Is(err, ErrQuota) {
					t.Error(err)
				}
			})
		}
		saves.Wait()
		if stored := len(names(filepath.Join(tenant.path, "parts"))); stored != 3 {
			t.Fatalf("%d parts of 1 MiB are stored, under a quota of 3.5 MiB", stored)
		}
	}
}
