package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// command is what testdata/describe.go prints.
type command struct {
	// Commands holds the flags of each command, by its full name or alias.
	Commands      map[string][]commandFlag
	DefaultLimits map[string]json.RawMessage
	OpenAPI       document
}

type commandFlag struct{ Name, Shorthand, Type, DefValue, NoOptDefVal, Usage string }

// askCommand builds the command with one more file, so that the product needs no code to describe itself.
func askCommand(checkout string) (*command, error) {
	checkout, err := filepath.Abs(checkout)
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp("", "promises")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	extra, err := filepath.Abs("testdata/describe.go")
	if err != nil {
		return nil, err
	}
	// Files are initialised in the order of their names, and this one must come last.
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(checkout, "cmd/cellar/zz.go"): extra}})
	if err := os.WriteFile(filepath.Join(folder, "overlay"), overlay, 0o600); err != nil {
		return nil, err
	}
	printed, err := output(exec.Command("go", "-C", checkout, "run", "-overlay", filepath.Join(folder, "overlay"), "./cmd/cellar"))
	if err != nil {
		return nil, err
	}
	c := &command{}
	return c, json.Unmarshal(printed, c)
}

// statedDefault finds the default of a flag that leaves it to the library, and so has it only in its help.
var statedDefault = regexp.MustCompile(`default (\S+)\)`)

func (c *command) describe() []byte {
	f := facts{}
	for name, flags := range c.Commands {
		f.add("%s", name)
		for _, flag := range flags {
			f.add("%s --%s is %s, by default %q", name, flag.Name, flag.Type, flag.DefValue)
			if flag.Shorthand != "" {
				f.add("%s --%s is also -%s", name, flag.Name, flag.Shorthand)
			}
			if flag.NoOptDefVal != "" {
				f.add("%s --%s alone means %s", name, flag.Name, flag.NoOptDefVal)
			}
			if stated := statedDefault.FindStringSubmatch(flag.Usage); stated != nil {
				f.add("%s --%s has the stated default %s", name, flag.Name, stated[1])
			}
		}
	}
	for name, value := range c.DefaultLimits {
		f.add("the limit %s is %s by default", name, value)
	}
	return f.text()
}
