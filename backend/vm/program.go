package vm

import (
	"debug/elf"
	"encoding/binary"
	"runtime"
)

// program is a Linux executable that makes a list of system calls, whatever each returns. A machine's disk cannot be
// read until something has loaded its drivers, and this is all that it takes: no image needs BusyBox or an initrd.
type program struct{ data, code []byte }

const (
	loadAddress = 0x400000
	headersSize = 64 + 56 // the file's, and its one segment's
)

// callNumbers has each call's number on amd64 and on arm64.
var callNumbers = map[string][2]uint64{
	"openat": {257, 56}, "finit_module": {313, 273}, "close": {3, 57}, "mount": {165, 40}, "chdir": {80, 49},
	"chroot": {161, 51}, "execve": {59, 221}, "write": {1, 64}, "ioctl": {16, 29}, "reboot": {169, 142},
}

// place adds data, aligned to 8 bytes, and returns its address.
func (p *program) place(data []byte) uint64 {
	address := loadAddress + headersSize + uint64(len(p.data))
	p.data = append(append(p.data, data...), make([]byte, -len(data)&7)...)
	return address
}

func (p *program) text(text string) uint64 { return p.place([]byte(text + "\x00")) }

func (p *program) texts(texts ...string) (addresses []uint64) {
	for _, text := range texts {
		addresses = append(addresses, p.text(text))
	}
	return addresses
}

// list places addresses, and a null after them.
func (p *program) list(addresses ...uint64) uint64 {
	data, _ := binary.Append(nil, binary.LittleEndian, append(addresses, 0)) // they have a fixed size
	return p.place(data)
}

func (p *program) call(name string, arguments ...uint64) {
	if runtime.GOARCH == "arm64" {
		p.callOnARM(callNumbers[name][1], arguments)
		return
	}
	// movabs to rax, rdi, rsi, rdx, r10 and r8.
	moves := [][]byte{{0x48, 0xb8}, {0x48, 0xbf}, {0x48, 0xbe}, {0x48, 0xba}, {0x49, 0xba}, {0x49, 0xb8}}
	for i, value := range append([]uint64{callNumbers[name][0]}, arguments...) {
		p.code = binary.LittleEndian.AppendUint64(append(p.code, moves[i]...), value)
	}
	p.code = append(p.code, 0x0f, 0x05) // syscall
}

func (p *program) callOnARM(number uint64, arguments []uint64) {
	load := func(register int, value uint64) {
		for part := range uint32(4) { // movk, 16 bits at a time
			p.code = binary.LittleEndian.AppendUint32(p.code, 0xf2800000|part<<21|uint32(value>>(16*part)&0xffff)<<5|uint32(register))
		}
	}
	for register, value := range arguments {
		load(register, value)
	}
	load(8, number)
	p.code = binary.LittleEndian.AppendUint32(p.code, 0xd4000001) // svc 0
}

// link returns the executable.
func (p *program) link() []byte {
	size := uint64(headersSize + len(p.data) + len(p.code))
	machine := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	file, _ := binary.Append(nil, binary.LittleEndian, struct { // they have a fixed size
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
			Entry: loadAddress + size - uint64(len(p.code)), Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: loadAddress, Filesz: size, Memsz: size, Align: 1 << 16},
	})
	return append(append(file, p.data...), p.code...)
}
