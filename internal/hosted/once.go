package hosted

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

// With base64 on top, a cell's displays and its value stay within a reply of 25 MiB.
const (
	onceOutput   = 1 << 20
	onceDisplays = 8 << 20
)

// OnceProgram returns a program that runs one cell in a namespace of its own, and
// removes its files. It stops the cell at its timeout by itself.
func OnceProgram(env map[string]string, spec cellar.Spec, execution cellar.Execution) string {
	r := opening("cell", wire.Execute(wire.Protocol, execution))
	r.Ticket, r.Guest, r.Seconds = rand.Text(), rand.Text(), execution.Timeout.Seconds()
	r.Start, r.Stop = newStart(env, spec, onceOutput, onceDisplays), true
	r.Start.Once = true
	return program(true, r.pack(), "")
}

// OnceResult reads what a program from [OnceProgram] printed. An error with
// [cloudapi.ErrUncertain] means that the text is no reply.
func OnceResult(ctx context.Context, printed string, execution cellar.Execution) (*cellar.Result, error) {
	answer, err := readReply(printed, nil)
	if err != nil {
		return nil, cloudapi.Uncertain(err)
	}
	if answer.State == stateGone {
		return nil, cannotStart(answer)
	}
	c := call{Transcript: client.Transcript{Output: execution.Output}}
	if err := c.add(answer); err != nil {
		return nil, cloudapi.Uncertain(err)
	}
	if !c.Done {
		return &cellar.Result{Status: cellar.StatusCrashed}, nil
	}
	result, err := c.result(ctx)
	if result != nil {
		result.Files, result.DroppedFiles = nil, 0 // they went with the guest
	}
	return result, err
}

func cannotStart(answer *reply) error {
	return fmt.Errorf("cannot start in the service's sandbox: %s; `cellar doctor` names what the service refuses", answer.reason())
}
