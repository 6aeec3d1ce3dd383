package console

import (
	"container/list"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/clip"
)

const (
	// maxEntryText bounds the code, the traceback, and each stretch of output.
	maxEntryText     = 16 << 10
	maxEntryNote     = 2 << 10
	maxEntryDisplays = 2 << 20
	// maxEntryPieces bounds the displays, and apart from them the stretches of output.
	maxEntryPieces = 40
	maxEntryFiles  = 20
	// overhead is charged for the structures of an entry, and of each of its pieces.
	overhead = 512
)

// origin says how a call came. A call's context carries it under originKey.
type origin struct {
	Protocol string `json:"protocol,omitempty"`
	// Run lets a console tell the calls that it made itself, and shows already.
	Run string `json:"run,omitempty"`
}

type originKey struct{}

// WithOrigin returns a context whose calls the history shows as having come by this protocol.
func WithOrigin(ctx context.Context, r *http.Request, protocol string) context.Context {
	from := origin{Protocol: protocol}
	if run := r.Header.Get("Cellar-Console-Run"); run != "" {
		from = origin{Protocol: "Console", Run: shorten(run, api.MaxExecutionID)}
	}
	return context.WithValue(ctx, originKey{}, from)
}

// entryView is a cell or command as the console gets it. It is running while it has no Result and no Failure.
type entryView struct {
	origin
	ID         int64           `json:"id"`
	Shell      bool            `json:"shell,omitempty"`
	Background bool            `json:"background,omitempty"`
	Kernel     string          `json:"kernel,omitempty"`
	Code       string          `json:"code"`
	CodeCut    bool            `json:"code_cut,omitempty"`
	Started    time.Time       `json:"started"`
	Outputs    []cellar.Output `json:"outputs"`
	Result     *cellar.Result  `json:"result,omitempty"`
	Failure    string          `json:"failure,omitempty"`
}

// entry is what the history keeps of one call. The history's lock guards it.
type entry struct {
	entryView
	pieces          []piece
	textSize        int // of all the text so far, kept or not
	displays        int
	displaySize     int
	droppedDisplays int

	stop     context.CancelFunc // nil once it has ended
	sandbox  *sandboxHistory
	place    *list.Element // nil once it is dropped
	revision int64
	charged  int
}

// piece is a display, or a stretch of one stream's text.
type piece struct {
	cellar.Output
	growing *clip.Buffer // holds the text while the call runs
	size    int
}

func newEntry(ctx context.Context, call cellar.Call) *entry {
	e := &entry{entryView: entryView{
		Shell: call.Shell, Background: call.Background, Kernel: call.Kernel,
		Code: shorten(call.Code, maxEntryText), CodeCut: len(call.Code) > maxEntryText, Started: time.Now(),
	}}
	e.origin, _ = ctx.Value(originKey{}).(origin)
	return e
}

// shorten also copies, as a part of a longer string would keep all of that in memory.
func shorten(text string, limit int) string {
	text, _ = clip.Middle(text, limit)
	return strings.Clone(text)
}

func (e *entry) add(output cellar.Output) {
	switch output.Kind {
	case cellar.OutputStdout, cellar.OutputStderr:
		e.addText(output)
	case cellar.OutputClear:
		e.pieces, e.textSize, e.displays, e.displaySize, e.droppedDisplays = nil, 0, 0, 0, 0
	default:
		e.addDisplay(output)
	}
}

// addText keeps output in the order it came. Once there is much of it, each stream goes on in its last piece.
func (e *entry) addText(output cellar.Output) {
	at := len(e.pieces) - 1
	if len(e.pieces)-e.displays >= maxEntryPieces || e.textSize > 2*maxEntryText {
		for at >= 0 && e.pieces[at].Kind != output.Kind {
			at--
		}
	}
	if at < 0 || e.pieces[at].Kind != output.Kind {
		at = len(e.pieces)
		e.pieces = append(e.pieces, piece{Output: cellar.Output{Kind: output.Kind}, growing: &clip.Buffer{Limit: maxEntryText}})
	}
	piece := &e.pieces[at]
	piece.growing.Add(output.Text)
	piece.size = min(piece.size+len(output.Text), 3*maxEntryText)
	e.textSize = min(e.textSize+len(output.Text), 3*maxEntryText)
}

// addDisplay puts an update in the places of the displays with its id, or at the end if there are none.
func (e *entry) addDisplay(output cellar.Output) {
	replaced := false
	for i, old := range e.pieces {
		if output.Update && output.DisplayID != "" && old.DisplayID == output.DisplayID {
			e.displaySize -= old.size
			e.pieces[i], _ = e.fit(output)
			replaced = true
		}
	}
	if replaced {
		return
	}
	if e.displays >= maxEntryPieces {
		e.droppedDisplays++
	} else if kept, fits := e.fit(output); fits {
		e.pieces = append(e.pieces, kept)
		e.displays++
	}
}

// fit keeps and counts as much of a display as there is room for.
func (e *entry) fit(output cellar.Output) (piece, bool) {
	plain := shorten(output.Display.Text("text/plain"), maxEntryText)
	room := maxEntryDisplays - e.displaySize - len(plain)
	if room < 0 {
		e.droppedDisplays++
		return piece{Output: cellar.Output{Kind: output.Kind, Display: cellar.Display{"text/plain": ""}, DisplayID: output.DisplayID}}, false
	}
	kept, size := bestForm(output.Display, room)
	kept["text/plain"], size = plain, size+len(plain)
	e.displaySize += size
	return piece{Output: cellar.Output{Kind: output.Kind, Display: kept, DisplayID: output.DisplayID}, size: size}, true
}

func (e *entry) finish(result *cellar.Result, err error) {
	e.stop = nil
	for i := range e.pieces {
		if piece := &e.pieces[i]; piece.growing != nil {
			piece.Text, _ = piece.growing.Text()
			piece.growing, piece.size = nil, len(piece.Text)
		}
	}
	if result == nil {
		e.Failure = shorten("It could not run: "+errorText(err), maxEntryNote)
		return
	}
	e.Result = &cellar.Result{
		Status: result.Status, State: result.State, Cell: result.Cell, DurationMS: result.DurationMS, Hint: shorten(result.Hint, maxEntryNote),
		DroppedDisplays: result.DroppedDisplays + e.droppedDisplays, DroppedFiles: result.DroppedFiles + max(0, len(result.Files)-maxEntryFiles),
	}
	if result.ExitCode != nil {
		e.Result.ExitCode = new(*result.ExitCode)
	}
	if raised := result.Error; raised != nil {
		e.Result.Error = &cellar.Exception{
			Name: shorten(raised.Name, maxEntryNote), Message: shorten(raised.Message, maxEntryNote), Traceback: shorten(raised.Traceback, maxEntryText),
		}
	}
	for _, file := range result.Files[:min(len(result.Files), maxEntryFiles)] {
		e.Result.Files = append(e.Result.Files, cellar.File{Path: shorten(file.Path, maxEntryNote), Size: file.Size})
	}
}

// errorText copes with a call that ended in a panic, and so has neither a result nor an error.
func errorText(err error) string {
	if err == nil {
		return "the server failed"
	}
	return err.Error()
}

func (e *entry) size() int {
	size := overhead + len(e.Code) + len(e.Failure)
	for i := range e.pieces {
		size += overhead + e.pieces[i].size
	}
	if result := e.Result; result != nil {
		size += overhead + len(result.Hint)
		if result.Error != nil {
			size += len(result.Error.Name) + len(result.Error.Message) + len(result.Error.Traceback)
		}
		for _, file := range result.Files {
			size += overhead/4 + len(file.Path)
		}
	}
	return size
}

// view shares nothing with the entry that can still change.
func (e *entry) view() entryView {
	view := e.entryView
	view.Outputs = slices.Grow([]cellar.Output{}, len(e.pieces))
	for _, piece := range e.pieces {
		if piece.growing != nil {
			piece.Text, _ = piece.growing.Text()
		}
		view.Outputs = append(view.Outputs, piece.Output)
	}
	return view
}
