// Package landlock builds Landlock rulesets, with which a process can confine itself.
// A ruleset refuses all that the kernel's version of Landlock can, except what its rules allow.
package landlock
