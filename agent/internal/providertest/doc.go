// Package providertest holds the tests that every provider passes. They are
// here so that the agent's own tests link no SDK, and these link them once.
package providertest
