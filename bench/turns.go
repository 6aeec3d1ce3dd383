package main

import "context"

// rounds is how often the contenders take turns, so that a machine whose speed drifts treats all alike.
var rounds = 5

// contender is one way to do what a section times.
type contender struct {
	label string
	ours  bool
	round func() (samples, error)
	taken samples
}

func (b *bench) peerContender(ctx context.Context, label, name string, count int, cell string) *contender {
	return &contender{label: label, round: func() (samples, error) { return b.peer(ctx, name, count, cell) }}
}

// takeTurns fills in each contender's samples, and shows them.
func takeTurns(all []*contender) error {
	for range rounds {
		for _, each := range all {
			taken, err := each.round()
			if err != nil {
				return err
			}
			each.taken = append(each.taken, taken...)
		}
	}
	for _, each := range all {
		each.taken.show(each.label)
	}
	return nil
}
