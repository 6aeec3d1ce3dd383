package cellar

import "sync/atomic"

const (
	// freeText is how much of each stream is kept whatever else fills the memory.
	freeText = 16 << 10
	// textCopies is about how many times over a stream's text is held on its way to a client.
	textCopies = 3
)

// resultRoom is the memory that one execution has got from [WithReserve].
type resultRoom struct {
	reserve func(size int64) bool // or nil
	// onCut, if set, is told the smaller limit that text is held to.
	onCut func(limit int)

	refused, cutText atomic.Bool
	taken            atomic.Int64 // for displays and files
	text             int64
}

// take is [Execution.Reserve].
func (r *resultRoom) take(size int64) bool {
	if r.reserve != nil && !r.reserve(size) {
		r.refused.Store(true)
		return false
	}
	r.taken.Add(size)
	return true
}

// holdsDisplays makes room for displays of this size in all, if the back end has not done so already.
func (r *resultRoom) holdsDisplays(total int) bool {
	lacking := int64(total) - r.taken.Load()
	return lacking <= 0 || r.take(lacking)
}

// holdsText makes room for this much text in all.
func (r *resultRoom) holdsText(total int64) bool {
	if r.reserve == nil || total <= r.text {
		return true
	}
	if !r.reserve(textCopies * (total - r.text)) {
		r.cutText.Store(true)
		return false
	}
	r.text = total
	return true
}
