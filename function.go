package cellar

import (
	"context"
	"encoding/json"

	"github.com/cellar/cellar/internal/python/pysig"
	"github.com/cellar/cellar/internal/text/jsonshape"
)

// Function is a Go function that sandboxed code calls as a Python function of
// the same name. It runs on the host, so its credentials stay there.
type Function struct {
	Name        string
	Description string
	// Schema is the JSON Schema of an object whose properties are the
	// parameters: required ones first, otherwise in the order written. Calls
	// that do not match it are refused. Nil means no parameters.
	Schema json.RawMessage
	// Call gets the arguments as a JSON object and returns a value that
	// encodes as JSON, each of at most 4 MiB. It may be called from several
	// goroutines at once. The context ends with the calling cell. An error or
	// a panic becomes a HostFunctionError in Python; the code can read an
	// error's text.
	Call func(ctx context.Context, arguments json.RawMessage) (any, error)
}

// Signature returns the function as Python would declare it, such as
// "lookup(id: int, fields: list[str] = ...)".
func (f Function) Signature() string {
	parameters, _ := pysig.Parameters(f.Schema)
	return pysig.Format(f.Name, parameters)
}

// These bound a sandbox's functions together. One value of a schema can take a kilobyte for as long as the sandbox lives.
const (
	maxFunctions      = 256
	maxFunctionsSize  = 2 << 20
	maxFunctionValues = 20_000
)

func validateFunctions(functions []Function) error {
	if len(functions) > maxFunctions {
		return errorf(ErrInvalid, "%d host functions are too many: give at most %d", len(functions), maxFunctions)
	}
	size, values := 0, 0
	for _, function := range functions {
		size += len(function.Description) + len(function.Schema)
		values += jsonshape.Of(function.Schema, pysig.MaxSchemaDepth).Values
	}
	if size > maxFunctionsSize || values > maxFunctionValues {
		return errorf(ErrInvalid, "the host functions' descriptions and schemas have %d bytes and %d JSON values: keep them within %d and %d",
			size, values, maxFunctionsSize, maxFunctionValues)
	}
	seen := map[string]bool{}
	for _, function := range functions {
		if err := pysig.CheckName(function.Name); err != nil {
			return errorf(ErrInvalid, "host function %q: %v", function.Name, err)
		}
		if seen[function.Name] {
			return errorf(ErrInvalid, "host function %q is given twice: rename one", function.Name)
		}
		seen[function.Name] = true
		if function.Call == nil {
			return errorf(ErrInvalid, "host function %q has no Call: set it", function.Name)
		}
		if _, err := pysig.Parameters(function.Schema); err != nil {
			return errorf(ErrInvalid, "host function %q: %v", function.Name, err)
		}
	}
	return nil
}
