package pysig

import (
	"strings"
	"testing"
)

func TestSignatures(t *testing.T) {
	for _, c := range []struct{ schema, want string }{
		{``, "f()"},
		{`{"type":"object","properties":null}`, "f()"},
		{`{"properties":{"z":{"type":"string"},"b":{"type":"integer"},"a":true},"required":["a","b"]}`, "f(b: int, a, z: str = ...)"},
		{`{"properties":{"rows":{"type":["array","null"],"items":{"type":"array","items":{"type":"number"}}}}}`, "f(rows: list[list[float]] | None = ...)"},
		{`{"properties":{"a":{"type":"array"},"b":{"type":"import os"}}}`, "f(a: list = ..., b = ...)"},
	} {
		parameters, err := Parameters([]byte(c.schema))
		if got := Format("f", parameters); got != c.want || err != nil {
			t.Errorf("%s is %s (%v), want %s", c.schema, got, err, c.want)
		}
	}
}

func TestBadSchemas(t *testing.T) {
	for _, c := range []struct{ schema, want string }{
		{`{`, "object"},
		{`{"type":"string"}`, "object"},
		{`{"properties":[]}`, "object"},
		{`{"properties":{"user-id":{}}}`, "Python name"},
		{`{"properties":{"a":{},"a":{}}}`, "twice"},
		{`{"required":["a"]}`, `requires "a"`},
		{strings.Repeat(" ", maxSchemaSize+1), "keep it within"},
	} {
		if _, err := Parameters([]byte(c.schema)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.50s gives %v, want %q", c.schema, err, c.want)
		}
	}
}

func TestNames(t *testing.T) {
	for name, good := range map[string]bool{
		"_": true, "get_v2": true, "match": true, "": false, "2x": false, "a b": false, "a.b": false, "from": false, "é": false, strings.Repeat("a", 65): false,
	} {
		if err := CheckName(name); (err == nil) != good {
			t.Errorf("%q gives %v", name, err)
		}
	}
}
