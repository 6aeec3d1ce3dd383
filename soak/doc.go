// Command soak puts a real `cellar serve` under load and faults on loopback,
// and prints each figure beside its bound. docs/soak.md describes the sections.
package main
