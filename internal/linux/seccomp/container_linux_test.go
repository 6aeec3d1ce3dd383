package seccomp

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

var updateProfile = flag.Bool("update-profile", false, "rewrite deploy/docker/seccomp.json")

// The profile for running Cellar in a container allows what a template may do, and no more.
func TestContainerProfileFollowsThePolicy(t *testing.T) {
	type object = map[string]any
	rules := templatePolicy().rules
	var calls []object
	narrow := func(name string, firstArguments ...uint64) {
		delete(rules, name)
		for _, value := range firstArguments {
			calls = append(calls, object{"names": []string{name}, "action": "SCMP_ACT_ALLOW", "args": []object{{"index": 0, "op": "SCMP_CMP_EQ", "value": value}}})
		}
	}
	narrow("keyctl", unix.KEYCTL_JOIN_SESSION_KEYRING)
	narrow("personality", personalityLinux, personalityQuery)
	narrow("socket", unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)
	narrow("clone3")
	calls = append(calls,
		object{"names": []string{"clone3"}, "action": "SCMP_ACT_ERRNO", "errnoRet": int(unix.ENOSYS)},
		object{"names": slices.Sorted(maps.Keys(rules)), "action": "SCMP_ACT_ALLOW"})
	want, err := json.MarshalIndent(object{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": calls}, "", " ")
	if err != nil {
		t.Fatal(err)
	}

	const path = "../../../deploy/docker/seccomp.json"
	if *updateProfile {
		if err := os.WriteFile(path, append(want, '\n'), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != string(want)+"\n" {
		t.Errorf("%s is out of date (%v): run this test with -update-profile", path, err)
	}
}
