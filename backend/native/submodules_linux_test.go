package native

import (
	"testing"

	"github.com/cellar/cellar"
)

func TestTheVeryFirstCellFindsANotebooksSubmodules(t *testing.T) {
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: venvWith(t, nil)}, Spares: -1}))
	const code = `import collections, importlib
isinstance({}, collections.abc.Mapping), importlib.util.find_spec("os").name, hasattr(importlib, "other")`
	if got := value(t, open(t, manager, cellar.Spec{}), code); got != "(True, 'os', False)" {
		t.Errorf("got %s", got)
	}
}
