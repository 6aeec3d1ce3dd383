// Package cellartest helps to test code that uses Cellar, and back ends for it.
//
// [Fake] is an in-memory back end that runs no Python: it answers with scripted
// results and records what it was asked to run. [TestBackend] is the suite that
// every real back end passes.
package cellartest
