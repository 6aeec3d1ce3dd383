package vm

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// layered is the rig's bare image with a kernel in it, and with changes that only a higher layer can make.
func layered(t *testing.T) string {
	archive, k := rig(t)
	image, err := openArchive(archive, testenv.BareImage)
	must(t, err)
	files := map[string]string{"etc/.wh.group": "", "etc/linked": "=etc/passwd", "sbin/over-a-link": ""}
	for _, path := range append(k.Modules, k.Path) {
		content, err := os.ReadFile(path)
		must(t, err)
		_, inside, _ := strings.Cut(path, "/vm/"+fetchedKernel+"/")
		files[regexp.MustCompile("^lib/").ReplaceAllString(inside, "usr/lib/")] = string(content)
	}
	reference, _ := publish(t, withLayer(t, image, files))
	return reference
}

func newSandbox(t *testing.T, manager *cellar.Manager, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	sandbox, _, err := manager.Open(t.Context(), "", spec)
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.Close()) })
	return sandbox
}

// TestMachines is the short tour, on one boot. `make test-vm` runs the conformance suite.
func TestMachines(t *testing.T) {
	var progress bytes.Buffer
	image := layered(t)
	manager := manage(t, open(t, Config{Environment: cellar.Environment{Image: image}, Spares: -1, Progress: &progress}))
	first := newSandbox(t, manager, cellar.Spec{})

	t.Run("a machine has the image's kernel and files, no root and no network device", func(t *testing.T) {
		wantValue(t, first, "import os, socket\n'cloud' in os.uname().release, os.getuid(), os.getcwd(), socket.if_nameindex()", "(True, 1000, '/workspace', [(1, 'lo')])")
		wantValue(t, first, "os.path.exists('/etc/group'), os.path.samefile('/etc/linked', '/etc/passwd'), os.statvfs('/').f_flag & os.ST_RDONLY", "(False, True, 1)")
	})
	t.Run("copies have their own entropy, files and limits, and the right time", func(t *testing.T) {
		second := newSandbox(t, manager, cellar.Spec{Limits: cellar.Limits{Disk: 900 << 20, Processes: 20}})
		const draw = "import os, random\nos.urandom(8), random.random()"
		wantValue(t, first, "open('mine', 'w').close()", "")
		if one, other := strings.Split(value(t, first, draw), ", "), strings.Split(value(t, second, draw), ", "); one[0] == other[0] || one[1] == other[1] {
			t.Errorf("they drew %s and %s", one, other)
		}
		wantValue(t, second, "room = os.statvfs('.')\nos.listdir(), round(room.f_bavail * room.f_frsize / 2**20, -1), open('/sys/fs/cgroup/sandbox/pids.max').read()", `([], 900.0, '28\n')`)
		before := time.Now()
		said, err := strconv.ParseFloat(value(t, second, "import time\ntime.time()"), 64)
		// The clock is set once the copy has read the message, which a busy host delays.
		if must(t, err); said < float64(before.Unix()-5) || said > float64(time.Now().Unix()+2) {
			t.Errorf("at %d its clock says %.0f", before.Unix(), said)
		}
	})
	t.Run("a fork and a pause keep what does not pickle", func(t *testing.T) {
		wantValue(t, first, "counter = (n for n in range(9))\nnext(counter)", "0")
		forks, err := first.Fork(t.Context(), 1)
		must(t, err)
		wantValue(t, forks[0], "next(counter), os.listdir()", "(1, ['mine'])")
		must(t, errors.Join(forks[0].Close(), first.Pause(t.Context())))
		wantValue(t, first, "next(counter)", "1")
	})
	t.Run("QEMU is confined, and ends with a host that is killed", func(t *testing.T) {
		host := exec.Command(os.Args[0], "-test.run", "^TestHost$")
		host.Env = append(os.Environ(), hostVariable+"="+image)
		printed, err := host.StdoutPipe()
		must(t, errors.Join(err, host.Start()))
		said, _ := bufio.NewReader(printed).ReadString('\n')
		process := "/proc/" + strings.TrimSpace(said)
		status, _ := os.ReadFile(process + "/status")
		theirs, _ := os.Readlink(process + "/ns/net")
		must(t, host.Process.Kill())
		_ = host.Wait()
		ours, _ := os.Readlink("/proc/self/ns/net")
		for _, want := range []string{"qemu-system", "Seccomp_filters:\t2", "CapEff:\t0000000000000000"} {
			if !bytes.Contains(status, []byte(want)) || theirs == ours {
				t.Fatalf("the host said %q, and QEMU has the network %s and lacks %q", said, theirs, want)
			}
		}
		for deadline := time.Now().Add(time.Minute); len(status) > 0 && !bytes.Contains(status, []byte("zombie")); time.Sleep(10 * time.Millisecond) {
			if status, _ = os.ReadFile(process + "/status"); time.Now().After(deadline) {
				t.Fatal("QEMU outlived its host")
			}
		}
	})
	if boots := strings.Count(progress.String(), "Booting"); boots > 1 {
		t.Errorf("%d machines were booted", boots)
	}
}

const hostVariable = "CELLAR_TEST_VM_HOST"

// TestHost is the process that TestMachines kills. It holds a spare, from the machine that the other has saved.
func TestHost(t *testing.T) {
	if image := os.Getenv(hostVariable); image != "" {
		b := open(t, Config{Environment: cellar.Environment{Image: image}, Spares: 1, Progress: os.Stdout}).(*backend)
		request := cellar.Request{Spec: cellar.Spec{Limits: cellar.DefaultLimits()}}
		must(t, b.Warm(t.Context(), request))
		instance, err := b.Create(t.Context(), request)
		must(t, err)
		fmt.Println(instance.(*sandbox).machine.process.Pid)
		time.Sleep(time.Hour)
	}
}

func TestAnAcceleratorThatBootsNothingIsGivenUp(t *testing.T) {
	// It stands for QEMU on a KVM that opens and does not work.
	program := filepath.Join(t.TempDir(), "qemu")
	must(t, os.WriteFile(program, []byte("#!/bin/sh\nexec /bin/sleep 600"), 0o700))
	b := offline(t)
	b.qemu = &qemu{Path: program, Accelerator: "kvm"}
	defer func(usual time.Duration) { hardwareBootTimeout = usual }(hardwareBootTimeout)
	hardwareBootTimeout = 100 * time.Millisecond
	_, err := b.savedMachine(t.Context(), plan{Folder: t.TempDir(), Memory: memoryStep})
	if !errors.Is(err, cellar.ErrUnsupported) || !strings.Contains(err.Error(), "did not boot under kvm") || !strings.Contains(err.Error(), "tcg") {
		t.Errorf("got %v", err)
	}
}

func TestWhatRunsInQEMUsPlaceReachesOnlyItsFiles(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	must(t, err)
	defer func() { _ = listener.Close() }()
	given, other := filepath.Join(t.TempDir(), "given"), filepath.Join(t.TempDir(), "other")
	must(t, errors.Join(os.WriteFile(given, nil, 0o600), os.WriteFile(other, nil, 0o600)))
	const python = "/usr/bin/python3"
	c := findConfinement(t.Context(), python)
	if !c.namespaces || c.landlock == 0 {
		testenv.Unavailable(t, "this test needs %s, user namespaces and Landlock", python)
	}
	for code, allowed := range map[string]bool{
		fmt.Sprintf("open(%q)", given): true, fmt.Sprintf("open(%q, 'w')", given): false, fmt.Sprintf("open(%q)", other): false,
		fmt.Sprintf("import socket; socket.socket(socket.AF_UNIX).connect(%q)", listener.Addr()): false,
		fmt.Sprintf("import os; os.kill(%d, 0)", os.Getpid()):                                    false,
	} {
		must(t, exec.Command(python, "-c", code).Run()) // the control
		ended, err := c.start(exec.Command(python, "-c", code), []access{{given, false}})
		if must(t, err); (<-ended == nil) != allowed {
			t.Errorf("%s: allowed is not %v", code, allowed)
		}
	}
}
