// Package seccomp holds the system call policies of the native and landlock back ends, and compiles
// them to classic BPF for Linux on amd64 and arm64.
//
// A program is an array of struct sock_filter in native byte order, 8 bytes an instruction, ready
// for PR_SET_SECCOMP. On any other architecture it is empty, which the kernel refuses to install.
//
// A refused call gets an error, so that libraries can fall back: EPERM for most, and ENOSYS for a
// number that is not in the table, x32 calls included. Only a call by a foreign convention, such
// as i386, kills the process, since such a program could not even exit.
package seccomp
