package seccomp

import (
	"strings"

	"golang.org/x/sys/unix"
)

// A policy gives a rule for every system call number.
type policy struct {
	rules    map[string]*rule // by the call's name
	unlisted *rule            // for the other calls in numbers
}

// set gives one rule to each of the space-separated names.
func (p policy) set(r *rule, names string) {
	for name := range strings.FieldsSeq(names) {
		p.rules[name] = r
	}
}

// A rule is a decision tree over a call's arguments: a verdict, or a test and two more rules.
type rule struct {
	verdict uint32
	test    *test
	yes, no *rule
}

var (
	allow   = &rule{verdict: unix.SECCOMP_RET_ALLOW}
	kill    = &rule{verdict: unix.SECCOMP_RET_KILL_PROCESS}
	refuse  = fail(unix.EPERM)
	unknown = fail(unix.ENOSYS)
)

func fail(errno unix.Errno) *rule { return &rule{verdict: unix.SECCOMP_RET_ERRNO | uint32(errno)} }

func when(t *test, yes, no *rule) *rule { return &rule{test: t, yes: yes, no: no} }

// A word is the offset of 32 bits in struct seccomp_data.
type word uint32

const (
	callNumber word = 0
	callArch   word = 4
)

// arg is the low half of an argument. The kernel ignores the high half of an int, so a test that
// looked at it could be dodged.
func arg(i word) word { return 16 + 8*i }

// argHigh is the high half of an argument, which counts in a pointer.
func argHigh(i word) word { return arg(i) + 4 }

// A test passes when the masked word equals one of the values.
type test struct {
	word   word
	mask   uint32
	values []uint32
}

const allBits = 1<<32 - 1

func (w word) is(values ...uint32) *test { return w.maskedIs(allBits, values...) }

func (w word) lacks(bits uint32) *test { return w.maskedIs(bits, 0) }

func (w word) maskedIs(mask uint32, values ...uint32) *test { return &test{w, mask, values} }
