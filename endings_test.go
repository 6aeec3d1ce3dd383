package cellar

import (
	"errors"
	"strconv"
	"testing"
)

func TestOnlyTheLatestEndingsAreRemembered(t *testing.T) {
	var ended endings
	ended.add("first", "reused", ErrLost)
	ended.add("second", "forgotten", ErrLost)
	ended.add("third", "reused", ErrExpired)
	for n := range maxEndings - 1 {
		ended.add(strconv.Itoa(n), "", ErrExpired)
	}
	if len(ended.byID) != maxEndings || ended.takeKey("forgotten") != nil {
		t.Errorf("%d endings are kept", len(ended.byID))
	}
	if !errors.Is(ended.takeKey("reused"), ErrExpired) || ended.takeKey("reused") != nil {
		t.Error("a key's latest ending is not given exactly once")
	}
}
