//go:build !slim

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/standin"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestSavingAConversationReplacesNoLinkOrPipe(t *testing.T) {
	scriptModel(t, standin.Turn{Text: "Saved."})
	folder := t.TempDir()
	pipe, link, target := filepath.Join(folder, "pipe"), filepath.Join(folder, "link"), placeFile(t, filepath.Join(folder, "target"), "")
	noError(t, errors.Join(syscall.Mkfifo(pipe, 0o600), os.Symlink(target, link)))
	invoke(t, &cellartest.Fake{}, "", "ask", "Why?", "--conversation", link).exits(0)
	saved, err := os.ReadFile(target)
	noError(t, err)
	hasParts(t, string(saved), "Saved.")
	invoke(t, nil, "", "ask", "Why?", "--conversation", pipe).refuses("not a regular file")
}

func TestTheChatAtATerminal(t *testing.T) {
	testenv.NeedNamespaces(t)
	server := scriptModel(t, callsPython("import time; x = 6; print('wait' + 'ing', flush=True); time.sleep(600)"),
		callsPython("import socket"), callsPython("x * 7"), standin.Turn{Text: "That is all."})
	c := openConsole(t, "ask", "--confirm", "--deny", "socket", "--preload", "")
	c.press("", "> ")
	c.press("Set x.\r", "Run this?")
	c.press("y\r", "waiting")
	c.press("\x03", "interrupted", "\n> ")
	c.press("Times seven?\r", "line 1 uses socket", "x * 7", "Run this?")
	c.press("y\r", "42", "That is all.", "> ")
	c.press("\x04")
	c.ends(0)
	hasParts(t, strings.Join(server.Requests()[3].Results, "\n"), "cancelled", "42")
}
