package hosted

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"sync"

	"github.com/cellar/cellar/internal/guest"
)

//go:embed load.py
var loadCode string

// loader returns the name that the relay has among an interpreter's modules, and a statement that puts it there.
var loader = sync.OnceValues(func() (alias, statement string) {
	files := map[string]string{}
	_ = fs.WalkDir(guest.Source, ".", func(path string, _ fs.DirEntry, _ error) error {
		if content, err := guest.Source.ReadFile(path); err == nil { // a folder has none
			files[path] = string(content)
		}
		return nil
	})
	sources, _ := json.Marshal(files)           // text always encodes
	literal, _ := json.Marshal(string(sources)) // and a JSON string is a Python one
	alias = fmt.Sprintf("cellar_hosted_%.6x", sha256.Sum256(sources))
	code := fmt.Appendf(nil, "from __future__ import annotations\n%s\nload(%q, __import__('json').loads(%s))", loadCode, alias, literal)
	return alias, fmt.Sprintf("if %q not in __import__('sys').modules:\n    exec(__import__('zlib').decompress(__import__('binascii').a2b_base64(%q)), {})\n",
		alias, base64.StdEncoding.EncodeToString(compress(code)))
})

// program serves a packed request, or the one in the named file. Only a request that starts a guest takes its source along.
// It has no backslash and nothing but ASCII, so a service that unescapes its source cannot change it.
func program(starts bool, inline []byte, file string) string {
	alias, statement := loader()
	if !starts {
		statement = ""
	}
	encode := base64.StdEncoding.EncodeToString
	gone := "cellar-reply:" + encode(compress([]byte(`{"state": "gone"}`))) + ":end"
	return fmt.Sprintf("%[1]sprint(__import__('sys').modules[%[2]q].relay.serve(%[3]q, %[4]q) if %[2]q in __import__('sys').modules else %[5]q)\n",
		statement, alias, encode(inline), file, gone)
}
