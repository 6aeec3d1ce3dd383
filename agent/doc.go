// Package agent drives the cycle in which a model writes code, a sandbox runs
// it, and the model reads the result.
//
// [Agent.Run] is the whole cycle. For a loop of your own, its pieces work alone:
// [Facts.Tools] defines the tools, [Fences] finds code in a reply, and
// [FormatResult] turns a result into the model's text.
//
// The providers are in the packages below this one, so that a program links
// only the SDKs that it uses.
package agent
