package seccomp

import "testing"

// Under the landlock back end, a call that both policies allow acts on the host's own namespaces.
func TestEveryAllowedCallHasBeenWeighedForTheBroker(t *testing.T) {
	const weighed = 176
	brokered, count := brokeredPolicy(), 0
	for name, r := range sandboxPolicy().rules {
		if r != unknown && brokered.rules[name] == nil {
			count++
		}
	}
	if count != weighed {
		t.Errorf("%d calls pass the broker by, and %d did. If a new one can name a file, a socket or a process, give it a rule in brokeredPolicy.", count, weighed)
	}
}
