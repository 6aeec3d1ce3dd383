// Package cellar runs the Python that language models write, in sandboxes.
//
// A [Manager] keeps one [Sandbox] per conversation on a [Backend]. A sandbox
// has a workspace, a shell and one or more kernels, whose variables last from
// cell to cell as in a notebook.
//
//	backend, err := auto.New(ctx, auto.Config{Packages: []string{"pandas"}})
//	manager := cellar.NewManager(backend, cellar.Config{})
//	defer manager.Close()
//	sandbox, err := manager.Sandbox(ctx, threadID)
//	result, err := sandbox.Run(ctx, code)
//
// A Python exception, a timeout or a crash is a [Result]. An error means that
// the code could not be run. Code that may have run is never run again.
//
// A program needs only [Manager], [Sandbox] and what they take and return.
// [Backend], [Instance], [Request], [Execution] and their like are for those
// who write a back end.
//
// [Result], [FileInfo] and [Capabilities] encode as the JSON that the command
// and the server give. Types without JSON tags have no promised JSON form.
//
// Everything in a result comes from untrusted code: escape it before it
// reaches a page, a query, a command or a terminal.
package cellar
