package cellar

import (
	"encoding/json"

	"github.com/cellar/cellar/internal/text/clip"
)

// maxDisplays bounds the number of displays in a result, however small they are.
const maxDisplays = 10_000

const maxDisplayID = 256

// collector gathers an execution's output within the limits, and passes it on to a listener.
type collector struct {
	limits         *Limits
	room           *resultRoom
	listen         func(Output)
	stdout, stderr stream
	text           string
	displays       []Display
	offsets        []int64 // for each display, the bytes of stdout before it
	displayBytes   int
	places         map[string][]int // in displays, by id
	dropped        int
	drawnOver      int64
}

type stream struct {
	decoder clip.Decoder
	kept    clip.Buffer
}

// held is how much the stream keeps beyond its free part, once more is added.
func (s *stream) held(more int) int64 {
	return max(0, min(s.kept.Len()+int64(more), int64(s.kept.Limit))-freeText)
}

func newCollector(limits *Limits, room *resultRoom, listen func(Output)) *collector {
	c := &collector{limits: limits, room: room, listen: listen}
	c.stdout.kept.Limit, c.stderr.kept.Limit = limits.Output, limits.Output
	return c
}

func (c *collector) add(output Output) {
	switch output.Kind {
	case OutputStdout:
		c.addText(&c.stdout, output.Kind, c.stdout.decoder.Decode(output.Text))
	case OutputStderr:
		c.addText(&c.stderr, output.Kind, c.stderr.decoder.Decode(output.Text))
	case OutputValue:
		c.text = output.Display.Text("text/plain")
		c.addDisplay(output)
	case OutputDisplay:
		c.addDisplay(output)
	case OutputClear:
		*c = *newCollector(c.limits, c.room, c.listen)
		c.listen(output)
	}
}

func (c *collector) addText(stream *stream, kind OutputKind, text string) {
	if text == "" {
		return
	}
	before := stream.held(0)
	if growth := stream.held(len(text)) - before; growth > 0 && !c.room.holdsText(c.stdout.held(0)+c.stderr.held(0)+growth) {
		stream.kept.Lower(freeText + int(before))
		if c.room.onCut != nil {
			c.room.onCut(stream.kept.Limit)
		}
	}
	var offsets []int64
	if kind == OutputStdout {
		offsets = c.offsets
	}
	c.drawnOver += stream.kept.AddPrinted(text, offsets)
	c.listen(Output{Kind: kind, Text: text})
}

// addDisplay takes an update of what this execution has not shown for a new display, so that the result has it.
func (c *collector) addDisplay(output Output) {
	output.DisplayID, _ = clip.Middle(output.DisplayID, maxDisplayID)
	size, places := displaySize(output.Display), c.places[output.DisplayID]
	replaces := output.Update && len(places) > 0
	if replaces {
		size *= len(places)
		for _, place := range places {
			size -= displaySize(c.displays[place])
		}
	}
	if c.displayBytes+size > c.limits.Displays || !replaces && len(c.displays) >= maxDisplays || !c.room.holdsDisplays(c.displayBytes+size) {
		c.dropped++
		return
	}
	c.displayBytes += size
	if replaces {
		for _, place := range places {
			c.displays[place] = output.Display
		}
	} else {
		c.displays, c.offsets = append(c.displays, output.Display), append(c.offsets, c.stdout.kept.Len())
		c.notePlace(output.DisplayID)
	}
	c.listen(output)
}

func (c *collector) notePlace(id string) {
	if id == "" {
		return
	}
	if c.places == nil {
		c.places = map[string][]int{}
	}
	c.places[id] = append(c.places[id], len(c.displays)-1)
}

func displaySize(display Display) int {
	size := 0
	for mimeType, form := range display {
		size += len(mimeType)
		switch form := form.(type) {
		case string:
			size += len(form)
		case json.RawMessage:
			size += len(form)
		default:
			encoded, _ := json.Marshal(form)
			size += len(encoded)
		}
	}
	return size
}

// finish moves the output into result, after taking in any that the back end left there.
func (c *collector) finish(result *Result) {
	printed := 0
	printTo := func(end int) {
		end = min(max(end, printed), len(result.Stdout))
		c.add(Output{Kind: OutputStdout, Text: result.Stdout[printed:end]})
		printed = end
	}
	if len(result.DisplayOffsets) == 0 {
		printTo(len(result.Stdout))
	}
	c.add(Output{Kind: OutputStderr, Text: result.Stderr})
	value := -1
	for i, display := range result.Displays {
		if result.Text != "" && display.Text("text/plain") == result.Text {
			value = i
		}
	}
	for i, display := range result.Displays {
		kind := OutputDisplay
		if i == value {
			kind = OutputValue
		}
		if i < len(result.DisplayOffsets) {
			printTo(result.DisplayOffsets[i])
		}
		c.add(Output{Kind: kind, Display: display})
	}
	printTo(len(result.Stdout))
	if c.text == "" && result.Text != "" {
		c.add(Output{Kind: OutputValue, Display: Display{"text/plain": result.Text}})
	}
	c.addText(&c.stdout, OutputStdout, c.stdout.decoder.Flush())
	c.addText(&c.stderr, OutputStderr, c.stderr.decoder.Flush())

	var cut [3]int64
	result.Stdout, cut[0] = c.stdout.kept.Text()
	result.Stderr, cut[1] = c.stderr.kept.Text()
	result.Text, cut[2] = clip.Middle(c.text, c.limits.Output)
	result.TruncatedBytes += cut[0] + cut[1] + cut[2] + c.drawnOver
	result.Displays, result.DisplayOffsets = c.displays, nil
	if len(c.offsets) > 0 && c.offsets[0] < c.stdout.kept.Len() {
		result.DisplayOffsets = c.stdout.kept.Places(c.offsets)
	}
	result.DroppedDisplays += c.dropped
	if exception := result.Error; exception != nil {
		exception.Name, _ = clip.Middle(exception.Name, 256)
		exception.Message, _ = clip.Middle(exception.Message, c.limits.Output)
		exception.Traceback, _ = clip.Middle(exception.Traceback, c.limits.Output)
	}
}
