package guest

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestTheGuestsJSONAgreesWithTheStandardOne(t *testing.T) {
	folder, err := Install()
	if err != nil {
		t.Fatal(err)
	}
	const check = `
from cellar_guest.light import from_json, to_json
print("json" in sys.modules)
import json
value = {"text": "é\"\n\ud800", "list": [1, 2.5, None, True, 1 << 70], "": {}}
assert to_json(value) == json.dumps(value, separators=(",", ":")).encode()
assert from_json(to_json(value)) == value
for bad in (lambda: from_json(b""), lambda: from_json(b'{"a'), lambda: from_json(b"1 2"), lambda: to_json(float("nan")), lambda: to_json(sys)):
    try: bad()
    except (ValueError, TypeError): continue
    sys.exit("it took something malformed")`
	for setUp, usesPackage := range map[string]string{"": "False", "sys.modules['_json'] = None": "True"} {
		code := "import sys; sys.path.append(sys.argv[1])\n" + setUp + check
		output, err := exec.Command(testenv.Python(t), "-I", "-S", "-B", "-c", code, folder).CombinedOutput()
		if err != nil || strings.TrimSpace(string(output)) != usesPackage {
			t.Errorf("after %q: %v\n%s", setUp, err, output)
		}
	}
}
