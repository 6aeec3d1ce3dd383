package client

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestSchemasThatWouldTakeForEverAreRefused(t *testing.T) {
	var doubling []string
	for n := range 40 {
		doubling = append(doubling, fmt.Sprintf(`"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, n, n+1))
	}
	const tree = `{"properties":{"a":{"$ref":"#/$defs/tree"}},"$defs":{"tree":%s}}`
	nested := `{"a":` + strings.Repeat("[", 60) + strings.Repeat("]", 60) + "}"
	for name, c := range map[string]struct{ schema, arguments, want string }{
		"a tree":           {fmt.Sprintf(tree, `{"items":{"$ref":"#/$defs/tree"}}`), nested, ""},
		"a tree that fans": {fmt.Sprintf(tree, `{"allOf":[{"items":{"$ref":"#/$defs/tree"}},{"items":{"$ref":"#/$defs/tree"}}]}`), nested, "too deeply"},
		"itself":           {`{"$ref":"#"}`, `{}`, "circle"},
		"itself by anchor": {`{"not":{"$anchor":"a","anyOf":[{"$ref":"#a"}]}}`, `{}`, "circle"},
		"a deep circle":    {`{"properties":{"a":{"items":{"$ref":"#/properties/a/items"}}}}`, `{"a":[1]}`, "circle"},
		"doubling":         {`{"$ref":"#/$defs/d0","$defs":{` + strings.Join(doubling, ",") + `,"d40":{}}}`, `{}`, "subschemas"},
		"deep":             {strings.Repeat(`{"not":`, 7000) + "{}" + strings.Repeat("}", 7000), `{}`, "levels deep"},
		"doubling types":   {`{"properties":{"a":` + strings.Repeat(`{"type":["array","array","array","array"],"items":`, 28) + "{}" + strings.Repeat("}", 30), `{}`, ""},
	} {
		all, err := newFunctions(context.Background(), []cellar.Function{{Name: "f", Schema: json.RawMessage(c.schema)}}, 0)
		if err == nil {
			err = all.byName["f"].check(json.RawMessage(c.arguments))
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %.200v, want %q", name, err, c.want)
		}
	}
}
