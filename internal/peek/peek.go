// Package peek marks calls that only look at a sandbox's files, as an
// operator's console does, and so must not keep it from going idle.
package peek

import "context"

type key struct{}

// Context returns a context under which listing, describing and reading files is not use.
func Context(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Is reports whether ctx comes from [Context].
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }
