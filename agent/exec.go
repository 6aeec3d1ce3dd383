package agent

import (
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/cellar/cellar"
)

// PythonExec carries out the python_exec tool: it runs code in a throw-away
// sandbox and returns the model's text. An error means that there is no result.
//
// Source with a literal \n for each newline is repaired first, if it does not
// compile and the repair does.
func PythonExec(ctx context.Context, manager *cellar.Manager, code string) (string, error) {
	result, err := manager.RunOnce(ctx, cellar.Job{Code: repairEscapes(ctx, manager, code)})
	if err != nil {
		return "", err
	}
	result.Files = nil // they went with the sandbox
	return FormatResultUnseen(result, func(int) bool { return true }), nil
}

var unescapeOnce = strings.NewReplacer(`\\`, `\`, `\r\n`, "\n", `\n`, "\n", `\t`, "\t", `\"`, `"`, `\'`, `'`)

// repairEscapes returns the first of source and its repairs that compiles, or else source.
func repairEscapes(ctx context.Context, manager *cellar.Manager, source string) string {
	if !strings.Contains(source, `\n`) || strings.Contains(strings.TrimSpace(source), "\n") {
		return source
	}
	candidates := []string{source, unescapeOnce.Replace(source), unescapeBetweenStrings(source)}
	var first int
	if err := examine(ctx, manager, "first_that_compiles", candidates, &first); err != nil || first < 0 || first >= len(candidates) {
		return source
	}
	return candidates[first]
}

// unescapeBetweenStrings is for source whose strings were not escaped a second
// time, so that a \n within one is meant.
func unescapeBetweenStrings(source string) string {
	var repaired strings.Builder
	quote, inComment := "", false
	for source != "" {
		piece := source[:1]
		switch {
		case source[0] == '\\':
			piece = source[:min(2, len(source))]
		case quote != "" && strings.HasPrefix(source, quote):
			piece, quote = quote, ""
		case quote != "" || inComment:
		case source[0] == '#':
			inComment = true
		case strings.HasPrefix(source, `"""`), strings.HasPrefix(source, `'''`):
			piece, quote = source[:3], source[:3]
		case source[0] == '"', source[0] == '\'':
			quote = piece
		}
		source = source[len(piece):]
		if quote == "" && piece == `\n` {
			piece, inComment = "\n", false
		} else if quote == "" && piece == `\t` {
			piece = "\t"
		}
		repaired.WriteString(piece)
	}
	return repaired.String()
}

//go:embed examine.py
var examineSource string

// examine calls a function of examine.py in a throw-away sandbox, where no
// earlier code can have changed how Python parses.
func examine(ctx context.Context, manager *cellar.Manager, function string, argument, reply any) error {
	encoded, err := json.Marshal(argument)
	if err != nil {
		return err
	}
	code := fmt.Sprintf("%s\nanswer(%s, %q)\n", examineSource, function, base64.StdEncoding.EncodeToString(encoded))
	result, err := manager.RunOnce(ctx, cellar.Job{Code: code})
	if err != nil {
		return err
	}
	if result.Status != cellar.StatusOK {
		return fmt.Errorf("the check ended with the status %q", result.Status)
	}
	line, _, _ := strings.Cut(result.Stdout, "\n")
	return json.Unmarshal([]byte(line), reply)
}
