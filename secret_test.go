package cellar_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestASecretsValueIsNeverStoredOrPrinted(t *testing.T) {
	config := cellar.Config{StateDir: t.TempDir()}
	own := cellar.Spec{Secrets: []cellar.Secret{{Name: "KEY", Value: "the sandbox's", Hosts: []string{"a.example.com"}}}}
	first := newRig(t, config)
	s, _, err := first.Open(t.Context(), "key", own)
	must(t, err)
	must(t, s.SetNetwork(t.Context(), cellar.Network{Allow: []string{"a.example.com"}}))
	snapshot := snapshotOf(t, s, "")
	must(t, first.Close())
	encoded, _ := json.Marshal(own.Secrets)
	if printed := fmt.Sprintf("%v %+v %#v %s", own, own, own, encoded); strings.Contains(printed, "sandbox's") {
		t.Errorf("it prints as %s", printed)
	}
	wantEqual(t, "files with the value", len(holding(t, config.StateDir, "the sandbox")), 0)

	next := newRig(t, config)
	must(t, next.SetSecrets([]cellar.Secret{{Name: "KEY", Value: "the tenant's", Hosts: []string{"b.example.com"}}}))
	again := next.sandbox("key")
	wantEqual(t, "the changed network", again.Spec().Network.Enabled(), true)
	wantEqual(t, "the value after a restart", again.Spec().Secrets[0].Value, "")
	wantParts(t, next.answer(cellar.Result{RefusedHosts: []string{"a.example.com:443"}}).Hint, "KEY", "give it again")
	_, _, err = next.Open(t.Context(), "key", own)
	must(t, err)
	wantEqual(t, "the value given again", again.Spec().Secrets[0].Value, "the sandbox's")
	copied, _, err := next.Open(t.Context(), "", cellar.Spec{Snapshot: snapshot.ID})
	must(t, err)
	wantEqual(t, "a copy's secrets", fmt.Sprint(copied.Spec().Secrets), "[KEY@b.example.com]")
	wantEqual(t, "another tenant's secrets", len(next.Tenant("other", 0).Spec().Secrets), 0)
}

func TestMalformedSecretsAreRefusedWithoutTheirValues(t *testing.T) {
	hosts := []string{"a.example.com"}
	for part, spec := range map[string]cellar.Spec{
		"name is malformed":  {Secrets: []cellar.Secret{{Name: "sk-hidden", Value: "hidden", Hosts: hosts}}},
		"in a header":        {Secrets: []cellar.Secret{{Name: "A", Value: "hidden\r\nHost: b", Hosts: hosts}}},
		"1 to 64 hosts":      {Secrets: []cellar.Secret{{Name: "A", Value: "hidden"}}},
		"anyone can have":    {Secrets: []cellar.Secret{{Name: "A", Value: "hidden", Hosts: []string{"*"}}}},
		"plain variable too": {Secrets: []cellar.Secret{{Name: "A", Value: "hidden", Hosts: hosts}}, Env: map[string]string{"B": "hidden"}},
	} {
		err := spec.Validate()
		wantError(t, err, cellar.ErrInvalid, part)
		wantEqual(t, "the value is in the error", strings.Contains(err.Error(), "hidden"), false)
	}
}
