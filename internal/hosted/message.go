// Package hosted gives notebook behaviour to a service that can only run a
// Python program and return what it printed. Each program is a request to
// cellar_guest/hosted, which runs cells in the service's own interpreter.
package hosted

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

// These sizes are of a reply once it is unpacked.
const smallReply, maxReplySize = 1 << 20, 192 << 20

// unpackingLarge lets one large reply be unpacked at a time. What a result keeps of it is counted by the manager.
var unpackingLarge sync.Mutex

// request is what a program asks of the relay.
type request struct {
	// Ticket is acted on at most once. Recall asks for its reply again, and voids it if it has not come.
	Ticket string `json:"ticket"`
	Recall bool   `json:"recall,omitempty"`
	// ReplyFile is where a long reply may be left.
	ReplyFile string `json:"reply_file,omitempty"`

	Guest string `json:"guest"`
	Start *start `json:"start,omitempty"`
	Stop  bool   `json:"stop,omitempty"`
	// Abandon cancels and forgets the calls whose names start so.
	Abandon []string `json:"abandon,omitempty"`

	Call string `json:"call,omitempty"`
	// Kind and Opening are the kind and the size of the frame that begins the call.
	Kind    wire.Kind `json:"kind,omitempty"`
	Opening int       `json:"opening,omitempty"`
	// End says that no further data will follow.
	End bool `json:"end,omitempty"`
	// Seconds is how long code may run before the guest interrupts it. It is what is left until deadline.
	Seconds float64 `json:"seconds,omitempty"`

	deadline time.Time
	// body is the opening's payload, and then data.
	body []byte
}

func opening(call string, first wire.Frame) request {
	return request{Call: call, Kind: first.Kind, Opening: len(first.Payload), body: first.Payload}
}

type start struct {
	// Folder is made in the service's working folder.
	Folder    string            `json:"folder"`
	Variables map[string]string `json:"variables"`
	Settings  wire.Settings     `json:"settings"`
	// Once says that the guest is for one cell, and can do without a folder.
	Once bool `json:"once,omitempty"`
	// Anew ends a guest that is running, instead of joining it.
	Anew bool `json:"anew,omitempty"`
}

// newStart describes a guest. Its output and displays are held to what the service can return at once.
func newStart(env map[string]string, spec cellar.Spec, maxOutput, maxDisplays int) *start {
	variables := map[string]string{"PIP_RETRIES": "0"} // there is no network to wait for
	maps.Copy(variables, env)
	return &start{
		Folder: ".cellar-" + strings.ToLower(rand.Text()[:16]), Variables: new(boot.Environment).Variables(variables),
		Settings: wire.Settings{Env: spec.Env, Output: min(spec.Limits.Output, maxOutput), Displays: min(spec.Limits.Displays, maxDisplays)},
	}
}

// The states of a reply that has no frames.
const (
	stateGone   = "gone"   // there is no guest, and the call did not begin
	stateDied   = "died"   // the guest ended during the call
	stateReset  = "reset"  // the call's guest has been replaced
	stateUnseen = "unseen" // the recalled request never came
)

type reply struct {
	State  string `json:"state"`
	Reason string `json:"reason"`
	// Cut counts bytes of output, and Dropped counts displays.
	Cut     uint32 `json:"cut"`
	Dropped uint32 `json:"dropped"`
	frames  []byte
}

func (r *reply) reason() string {
	return cloudapi.Printable(cmp.Or(r.Reason, "the service's Python was restarted"))
}

func compress(parts ...[]byte) []byte {
	var packed bytes.Buffer
	compressor, _ := zlib.NewWriterLevel(&packed, zlib.BestSpeed) // the level is valid, and memory takes every write
	for _, part := range parts {
		_, _ = compressor.Write(part)
	}
	_ = compressor.Close()
	return packed.Bytes()
}

func (r *request) pack() []byte {
	if !r.deadline.IsZero() {
		r.Seconds = max(time.Until(r.deadline), time.Millisecond).Seconds()
	}
	head, _ := json.Marshal(r) // text and finite numbers
	return compress(head, []byte("\n"), r.body)
}

var errNoReply = errors.New("the service's output holds no whole reply")

// readReply finds the reply in what a program printed or, if that is empty, in file.
func readReply(printed string, file []byte) (*reply, error) {
	_, encoded, _ := strings.Cut(printed, "cellar-reply:")
	encoded, _, whole := strings.Cut(encoded, ":end")
	packed, err := base64.StdEncoding.DecodeString(encoded)
	if !whole || err != nil {
		return nil, errNoReply
	}
	if len(packed) == 0 {
		packed = file
	}
	unpacker, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, errNoReply
	}
	unpacked, err := io.ReadAll(io.LimitReader(unpacker, smallReply))
	if len(unpacked) == smallReply {
		unpackingLarge.Lock()
		defer unpackingLarge.Unlock()
		unpacked, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(unpacked), unpacker), maxReplySize))
	}
	head, frames, _ := bytes.Cut(unpacked, []byte("\n"))
	answer := &reply{frames: frames}
	if err != nil || len(unpacked) == maxReplySize || json.Unmarshal(head, answer) != nil {
		return nil, errNoReply
	}
	return answer, nil
}

// Unfinished is the result of code that may have run, but whose outcome did not arrive.
func Unfinished(cause error) *cellar.Result {
	return &cellar.Result{Status: cellar.StatusCrashed, Hint: fmt.Sprintf("The code may have run, and was not sent again, but its outcome is unknown: %v.", cause)}
}

// CheckEnvironment refuses what a service that has its own Python cannot honour.
func CheckEnvironment(service string, spec cellar.Spec) error {
	if spec.Environment != "" {
		return fmt.Errorf("%w: there is no environment %.64q: %s has only its own Python, so name none", cellar.ErrInvalid, spec.Environment, service)
	}
	return nil
}
