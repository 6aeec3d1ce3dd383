package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
)

type object = map[string]any

// maxMonitorOutput is far more than QEMU says during a save or a restore, which is all that we listen to.
const maxMonitorOutput = 1 << 20

// monitor speaks QMP, QEMU's own protocol. Killing the machine ends any wait.
type monitor struct {
	conn    *net.UnixConn
	decoder *json.Decoder
	// migration is the last status that an event gave.
	migration string
}

func newMonitor(conn *net.UnixConn) *monitor {
	return &monitor{conn: conn, decoder: json.NewDecoder(io.LimitReader(conn, maxMonitorOutput))}
}

// read takes one message, and reports whether it answers a command.
func (m *monitor) read() (bool, error) {
	var message struct {
		Return json.RawMessage
		Error  *struct{ Desc string }
		Event  string
		Data   struct{ Status string }
	}
	if err := m.decoder.Decode(&message); err != nil {
		return false, err
	}
	if message.Error != nil {
		return true, errors.New(message.Error.Desc)
	}
	if message.Event == "MIGRATION" {
		m.migration = message.Data.Status
	}
	return message.Return != nil, nil
}

func (m *monitor) execute(command string, arguments object, passed []byte) error {
	encoded, _ := json.Marshal(object{"execute": command, "arguments": arguments}) // text and booleans
	_, _, err := m.conn.WriteMsgUnix(encoded, passed, nil)
	for answered := false; err == nil && !answered; {
		answered, err = m.read()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	return nil
}

// save stops the machine, and writes all of it but its memory, which is in a file already.
func (m *monitor) save(state *os.File) error { return m.migrate(state, "stop", "migrate", "") }

// restore loads what save wrote, and runs the machine.
func (m *monitor) restore(state *os.File) error {
	return m.migrate(state, "", "migrate-incoming", "cont")
}

func (m *monitor) migrate(state *os.File, before, command, after string) (err error) {
	step := func(command string, arguments object, passed []byte) {
		if err == nil && command != "" {
			err = m.execute(command, arguments, passed)
		}
	}
	step("qmp_capabilities", object{}, nil)
	step(before, object{}, nil)
	step("migrate-set-capabilities", object{"capabilities": []object{{"capability": "x-ignore-shared", "state": true}, {"capability": "events", "state": true}}}, nil)
	step("getfd", object{"fdname": "state"}, rights(state))
	step(command, object{"uri": "fd:state"}, nil)
	for err == nil && m.migration != "completed" {
		if _, err = m.read(); m.migration == "failed" {
			err = errors.New(command + " failed")
		}
	}
	step(after, object{}, nil)
	return err
}
