package jsonshape

import "testing"

func TestOf(t *testing.T) {
	for _, c := range []struct {
		text   string
		levels int
		want   Shape
	}{
		{`1`, 9, Shape{}},
		{`{"a": [1, 2, 3], "b": [4]}`, 9, Shape{Depth: 2, Values: 6, Widest: 3}},
		{`{"a": [1, 2, 3], "b": [4]}`, 1, Shape{Depth: 1, Values: 2, Widest: 2}},
		{`["[,\"{,", "\\", {}]`, 9, Shape{Depth: 2, Values: 4, Widest: 3}},
		{`]]],[[[[[`, 3, Shape{Depth: 3, Values: 4, Widest: 1}},
	} {
		if got := Of([]byte(c.text), c.levels); got != c.want {
			t.Errorf("%s to level %d is %+v, want %+v", c.text, c.levels, got, c.want)
		}
	}
}
