// Package jsonshape measures JSON before it is decoded. A decoder's memory and time follow
// the number of values and their depth, not the length: "{}," takes a hundred times its size.
package jsonshape

// Shape describes a JSON text. That of a malformed one means little, and its decoder refuses it.
type Shape struct {
	// Depth is how many lists and objects lie in one another.
	Depth int
	// Values counts the members of all lists and objects. An empty one counts as having one.
	Values int
	// Widest is the most members that one of them has.
	Widest int
}

// Of measures the top levels of text. What lies deeper is left out, for a caller that keeps it undecoded.
func Of(text []byte, levels int) (shape Shape) {
	members := make([]int, 1, 16) // by level
	level, quoted := 0, false
	for n := 0; n < len(text); n++ {
		switch c := text[n]; {
		case quoted:
			if c == '\\' {
				n++
			}
			quoted = c != '"'
		case c == '"':
			quoted = true
		case c == ']' || c == '}':
			level = max(0, level-1)
		case c == '[' || c == '{':
			if level++; level <= levels {
				members = append(members[:level], 0)
				shape.Depth = max(shape.Depth, level)
			}
			fallthrough
		case c == ',':
			if level <= levels {
				members[level]++
				shape.Values++
				shape.Widest = max(shape.Widest, members[level])
			}
		}
	}
	return shape
}
