package vm

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/cellar/cellar"
)

// withLayer adds files to an image. A content that starts with "=" makes a hard link.
func withLayer(t *testing.T, image v1.Image, files map[string]string) v1.Image {
	t.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for path, content := range files {
		header := &tar.Header{Name: path, Mode: 0o644, Size: int64(len(content))}
		if target, isLink := strings.CutPrefix(content, "="); isLink {
			header.Typeflag, header.Linkname, header.Size, content = tar.TypeLink, target, 0, ""
		}
		must(t, archive.WriteHeader(header))
		_, err := io.WriteString(archive, content)
		must(t, err)
	}
	must(t, archive.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil })
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	return image
}

func smallImage(t *testing.T, architecture string, files map[string]string) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	return withLayer(t, image, files)
}

// publish puts an image in a registry of its own, and returns its name there.
func publish(t *testing.T, image v1.Image) (string, *httptest.Server) {
	t.Helper()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	reference, err := name.ParseReference(server.Listener.Addr().String() + "/python:test")
	must(t, err)
	must(t, remote.Write(reference, image))
	return reference.Name(), server
}

// offline is a back end that can build disks, and needs no QEMU.
func offline(t *testing.T) *backend {
	return &backend{cache: cache{folder: t.TempDir()}, progress: io.Discard}
}

func TestAnImageIsPulledOnceAndGivesItsKernel(t *testing.T) {
	reference, server := publish(t, smallImage(t, runtime.GOARCH, map[string]string{
		"boot/vmlinuz-6.9": "kernel", "usr/lib/modules/6.9/kernel/virtio_blk.ko.xz": "blk", "usr/lib/modules/6.9/kernel/virtio_mmio.ko": "mmio",
		"usr/lib/modules/6.9/kernel/other.ko": "other",
	}))
	b := offline(t)
	first, err := b.prepare(t.Context(), cellar.Environment{Image: reference})
	must(t, err)
	var got []string
	for _, path := range append([]string{first.kernel.Path}, first.kernel.Modules...) {
		content, err := os.ReadFile(path)
		must(t, err)
		got = append(got, string(content))
	}
	if strings.Join(got, " ") != "kernel mmio blk" {
		t.Errorf("the kernel's files hold %q", got)
	}
	if _, err := b.prepare(t.Context(), cellar.Environment{Image: reference + "-absent"}); err == nil || !strings.Contains(err.Error(), "cannot pull") {
		t.Errorf("an unknown tag gave %v", err)
	}
	server.Close()
	second, err := b.prepare(t.Context(), cellar.Environment{Image: reference})
	if must(t, err); second.folder != first.folder {
		t.Errorf("the disks are in %s and %s", first.folder, second.folder)
	}
}

func TestBadEnvironmentsNameTheFix(t *testing.T) {
	folder := t.TempDir()
	save := func(file string, image v1.Image) string {
		must(t, tarball.WriteToFile(filepath.Join(folder, file), name.MustParseReference("saved:1"), image))
		return filepath.Join(folder, file)
	}
	plain, foreign := save("plain.tar", smallImage(t, runtime.GOARCH, map[string]string{"a": "b"})), save("foreign.tar", smallImage(t, "s390x", nil))
	must(t, os.WriteFile(filepath.Join(folder, "text.tar"), []byte("words"), 0o600))
	for _, c := range []struct {
		environment  cellar.Environment
		kernel, want string
	}{
		{cellar.Environment{Image: plain}, "", "cellar vm get-kernel"},
		{cellar.Environment{Image: plain + ":saved:1"}, folder, "there is no kernel at"},
		{cellar.Environment{Image: plain + ":other:1"}, "", "FILE.tar:NAME:TAG"},
		{cellar.Environment{Image: foreign}, "", "s390x"},
		{cellar.Environment{Image: filepath.Join(folder, "text.tar")}, "", "docker save"},
		{cellar.Environment{Image: filepath.Join(folder, "absent.tar")}, "", "no such file"},
		{cellar.Environment{Image: "Not An Image"}, "", "is not an image"},
		{cellar.Environment{Dockerfile: folder}, "", "builds no Dockerfile"},
	} {
		b := offline(t)
		b.kernel = c.kernel
		if _, err := b.prepare(t.Context(), c.environment); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want an error with %q, got %v", c.want, err)
		}
	}
}

func TestTheCacheDropsOnlyWhatIsLongUnused(t *testing.T) {
	c := &cache{folder: t.TempDir()}
	ages := map[string]time.Duration{"disk-new": draftLife * 2, "disk-old": unusedLife * 2, "draft-new": 0, "draft-old": draftLife * 2, fetchedKernel: unusedLife * 2}
	for entry, age := range ages {
		must(t, os.Mkdir(filepath.Join(c.folder, entry), 0o700))
		must(t, os.Chtimes(filepath.Join(c.folder, entry), time.Time{}, time.Now().Add(-age)))
	}
	c.sweep()
	left, err := os.ReadDir(c.folder)
	if must(t, err); len(left) != 3 || left[0].Name() != "disk-new" || left[1].Name() != "draft-new" || left[2].Name() != fetchedKernel {
		t.Errorf("%v are left", left)
	}
}
