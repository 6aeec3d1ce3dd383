package databricks

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cellar/cellar"
)

// createTimeout leaves time for a warehouse to start.
const createTimeout = 10 * time.Minute

//go:embed function.py
var functionSource string

// CreateFunction makes config.Function in Unity Catalog. It runs the Python
// source that it is given, and returns the output and any traceback. An existing
// function is never replaced.
func CreateFunction(ctx context.Context, config Config) error {
	if config.Function == "" {
		return fmt.Errorf("%w: the function has no name: give catalog.schema.name", cellar.ErrInvalid)
	}
	warehouse, name, err := open(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	ended, err := warehouse.run(ctx, fmt.Sprintf("CREATE FUNCTION %s(code STRING COMMENT 'Python source')\n"+
		"RETURNS STRING\nLANGUAGE PYTHON\nNOT DETERMINISTIC\nCOMMENT 'Runs Python source and returns what it prints'\nAS $$\n%s\nreturn run(code)\n$$", name, functionSource))
	if errors.Is(err, errCancelled) {
		return fmt.Errorf("cannot create %s: %w; check that the warehouse starts", name, ctx.Err())
	} else if err != nil || ended.Status.State == "SUCCEEDED" {
		return err
	}
	failure := ended.failure()
	fix := "check that its catalog and schema exist, and that the warehouse is serverless or pro"
	if containsAny(failure, "ALREADY_EXISTS") {
		fix = "use it as it is, choose another name, or DROP FUNCTION first"
	} else if containsAny(failure, "INSUFFICIENT_PERMISSIONS", "PERMISSION_DENIED") {
		fix = "have this account granted CREATE FUNCTION and USE SCHEMA on the schema, and USE CATALOG on the catalog"
	}
	return fmt.Errorf("cannot create %s: %s; %s", name, failure, fix)
}

// quoteName quotes each part of catalog.schema.name for SQL. A part may be quoted already.
// Unity Catalog allows no dot, space, slash or control character in one.
func quoteName(name string) (string, error) {
	parts := strings.Split(name, ".")
	forbidden := func(r rune) bool { return r == ' ' || r == '/' || r == unicode.ReplacementChar || unicode.IsControl(r) }
	for i, part := range parts {
		if len(part) >= 2 && part[0] == '`' && part[len(part)-1] == '`' {
			part = strings.ReplaceAll(part[1:len(part)-1], "``", "`")
		}
		if len(parts) != 3 || part == "" || len(part) > 255 || strings.ContainsFunc(part, forbidden) {
			return "", fmt.Errorf("%w: %.100q is not a function's name: give catalog.schema.name, with no space or slash", cellar.ErrInvalid, name)
		}
		parts[i] = "`" + strings.ReplaceAll(part, "`", "``") + "`"
	}
	return strings.Join(parts, "."), nil
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
