package seccomp

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// data is struct seccomp_data, as 32-bit words.
type data [16]uint32

func interpreter(t *testing.T, program []byte) func(data) uint32 {
	var instructions []bpf.Instruction
	for in := range slices.Chunk(program, 8) {
		raw := bpf.RawInstruction{Op: binary.NativeEndian.Uint16(in), Jt: in[2], Jf: in[3], K: binary.NativeEndian.Uint32(in[4:])}
		instructions = append(instructions, raw.Disassemble())
	}
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	return func(d data) uint32 {
		packet, _ := binary.Append(nil, binary.BigEndian, d[:]) // the VM loads in network order
		verdict, err := vm.Run(packet)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(verdict)
	}
}

// walk takes a random path through a rule, and sets the arguments that lead there.
func walk(r *rule, d *data, random *rand.Rand) uint32 {
	set := map[word]bool{}
	for r.test != nil {
		t := r.test
		if !set[t.word] && random.IntN(2) == 0 {
			d[t.word/4] = d[t.word/4]&^t.mask | t.values[random.IntN(len(t.values))]
			set[t.word] = true
		}
		if slices.Contains(t.values, d[t.word/4]&t.mask) {
			set[t.word], r = true, r.yes
		} else {
			r = r.no
		}
	}
	return r.verdict
}

func TestProgramsMatchTheirPolicies(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, p := range map[string]policy{
		"broker": brokerPolicy(), "brokered": brokeredPolicy(),
		"sandbox": sandboxPolicy(), "template": templatePolicy(), "no set-id": noSetIDPolicy(),
	} {
		for archName, arch := range architectures {
			run := interpreter(t, compile(p, arch))
			rules, listed := map[uint32]*rule{}, 0
			for _, call := range numbers {
				r, ok := p.rules[call.name]
				if ok {
					listed++
				} else {
					r = p.unlisted
				}
				if n := call.number[arch.column]; n != absent {
					rules[uint32(n)] = r
				}
			}
			if listed != len(p.rules) {
				t.Fatalf("%s names a call that does not exist", name)
			}
			for n := range uint32(600) {
				r, tries := rules[n], 1
				if r == nil {
					r = unknown
				} else if r.test != nil {
					tries = 2000
				}
				for range tries {
					d := data{n, arch.audit}
					for i := 2; i < len(d); i++ {
						d[i] = random.Uint32()
					}
					if want := walk(r, &d, random); run(d) != want {
						t.Fatalf("%s on %s: %x gets %#x, want %#x", name, archName, d, run(d), want)
					}
				}
				const x32 = 0x40000000
				if run(data{n | x32, arch.audit}) != unknown.verdict || run(data{n, unix.AUDIT_ARCH_I386}) != kill.verdict {
					t.Fatalf("%s on %s lets call %d through by a foreign convention", name, archName, n)
				}
			}
		}
	}
}
