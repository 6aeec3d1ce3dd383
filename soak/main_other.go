//go:build !linux

package main

import "log"

func main() { log.Fatal("soak: the native back end needs Linux") }
