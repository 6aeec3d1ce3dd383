//go:build !slim

package main

import "github.com/cellar/cellar/backend/docker"

// See slim.go.
const (
	dockerImageNote = " (docker's default " + docker.DefaultImage + ")"
	unknownFlagNote = ""
)
