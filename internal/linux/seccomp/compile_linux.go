package seccomp

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// A span is a run of call numbers with one rule. It ends where the next begins.
type span struct {
	first uint32
	rule  *rule
}

// spans covers all numbers. The last span is unknown and open-ended, so it takes in x32's too.
func (p policy) spans(arch architecture) []span {
	byNumber := map[uint32]*rule{}
	var last uint32
	for _, call := range numbers {
		if n := call.number[arch.column]; n != absent {
			byNumber[uint32(n)] = cmp.Or(p.rules[call.name], p.unlisted)
			last = max(last, uint32(n))
		}
	}
	var spans []span
	for n := range last + 2 {
		r := cmp.Or(byNumber[n], unknown)
		if n == 0 || r != spans[len(spans)-1].rule {
			spans = append(spans, span{n, r})
		}
	}
	return spans
}

// compile looks at arguments only after it has found the call by number. The kernel then caches
// the calls that are always allowed, and never runs the filter for them.
func compile(p policy, arch architecture) []byte {
	a := assembler{rules: map[*rule]label{}}
	foreign := a.rule(kill)
	a.search(p.spans(arch))
	a.jump(unix.BPF_JEQ, arch.audit, a.load(callNumber), foreign)
	a.load(callArch)

	program := make([]byte, 0, 8*len(a.reversed))
	for _, in := range slices.Backward(a.reversed) {
		program = binary.NativeEndian.AppendUint16(program, in.Code)
		program = append(program, in.Jt, in.Jf)
		program = binary.NativeEndian.AppendUint32(program, in.K)
	}
	return program
}

// An assembler writes a program from its end. BPF only jumps forwards, so every target is in place
// before the jump to it. An instruction that does not jump goes on to the one written before it.
type assembler struct {
	reversed []unix.SockFilter
	rules    map[*rule]label // each is written once
}

// A label is an index into reversed.
type label int

// search finds the loaded call number among the spans by halving.
func (a *assembler) search(spans []span) label {
	if len(spans) == 1 {
		return a.rule(spans[0].rule)
	}
	// One call in the midst of a run takes one comparison instead of two.
	if len(spans) == 3 && spans[0].rule == spans[2].rule && spans[1].first+1 == spans[2].first {
		return a.jump(unix.BPF_JEQ, spans[1].first, a.rule(spans[1].rule), a.rule(spans[0].rule))
	}
	half := len(spans) / 2
	return a.jump(unix.BPF_JGE, spans[half].first, a.search(spans[half:]), a.search(spans[:half]))
}

func (a *assembler) rule(r *rule) label {
	at, written := a.rules[r]
	if written {
		return at
	}
	if r.test == nil {
		at = a.emit(unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: r.verdict})
	} else {
		at = a.test(r.test, a.rule(r.yes), a.rule(r.no))
	}
	a.rules[r] = at
	return at
}

func (a *assembler) test(t *test, yes, no label) label {
	for _, value := range slices.Backward(t.values) {
		no = a.jump(unix.BPF_JEQ, value, yes, no)
	}
	if t.mask != allBits {
		a.emit(unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: t.mask})
	}
	return a.load(t.word)
}

func (a *assembler) load(w word) label {
	return a.emit(unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(w)})
}

func (a *assembler) jump(comparison uint16, value uint32, yes, no label) label {
	return a.emit(unix.SockFilter{Code: unix.BPF_JMP | comparison | unix.BPF_K, K: value, Jt: a.skipTo(yes), Jf: a.skipTo(no)})
}

func (a *assembler) skipTo(target label) uint8 {
	skip := len(a.reversed) - 1 - int(target)
	if skip > math.MaxUint8 {
		// The policies are fixed, so any test of this package would meet this first.
		panic("seccomp: the policy has outgrown BPF's 8-bit jumps")
	}
	return uint8(skip)
}

func (a *assembler) emit(in unix.SockFilter) label {
	a.reversed = append(a.reversed, in)
	return label(len(a.reversed) - 1)
}
