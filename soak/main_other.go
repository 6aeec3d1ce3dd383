//go:build !linux

package main

import "log"

func main() { log.Fatal("soak: its back ends need Linux") }
