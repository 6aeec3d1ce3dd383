package forked

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAGuestCannotPileUpDescriptorsInItsHost(t *testing.T) {
	conn, guest, err := SocketPair(unix.SOCK_STREAM)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = conn.Close(), guest.Close() }()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	stream := &credentialedStream{UnixConn: conn, identified: true}
	for sent := 1; sent <= maxPassed+1; sent++ {
		if err := unix.Sendmsg(int(guest.Fd()), []byte("?"), Rights(writer), nil, 0); err != nil {
			t.Fatal(err)
		}
		if _, err := stream.Read(make([]byte, 1)); (err != nil) != (sent > maxPassed) {
			t.Fatalf("after %d descriptors: %v", sent, err)
		}
	}
	_ = writer.Close()
	if _, err := io.ReadAll(reader); err != nil { // it ends only once every copy is closed
		t.Error(err)
	}
}
