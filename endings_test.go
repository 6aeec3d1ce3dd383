package cellar

import (
	"errors"
	"strconv"
	"testing"
)

func TestOnlyTheLatestEndingsAreRemembered(t *testing.T) {
	var ended endings
	ended.add("", "first", "reused", ErrLost)
	ended.add("", "second", "forgotten", ErrLost)
	ended.add("", "third", "reused", ErrExpired)
	for n := range maxEndings - 1 {
		ended.add("other", strconv.Itoa(n), "", ErrExpired)
	}
	if len(ended.byID) != maxEndings || ended.take("", "", "forgotten") != nil {
		t.Errorf("%d endings are kept", len(ended.byID))
	}
	if ended.causeOf("other", "third") != nil || ended.take("other", "", "reused") != nil {
		t.Error("one tenant learns of another's ending")
	}
	if !errors.Is(ended.take("", "", "reused").cause, ErrExpired) || ended.take("", "", "reused") != nil {
		t.Error("a key's latest ending is not given exactly once")
	}
}
