//go:build !slim

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	maxConversationFile = 256 << 20
	partialConversation = ".cellar-*"
)

// conversationFile checks, before the model is paid for anything, that saving to
// path can work and replaces nothing but a regular file. It follows a link.
func conversationFile(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("cannot keep the conversation in %s: it is not a regular file; give --conversation a file's name", path)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	probe, err := os.CreateTemp(filepath.Dir(path), partialConversation)
	if err != nil {
		return "", explainFileError("keep the conversation in", path, err)
	}
	return path, errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// loadConversation reads the file of --conversation, which may be "", new or empty.
func loadConversation(path string) (*agent.Conversation, error) {
	conversation := &agent.Conversation{}
	if path == "" {
		return conversation, nil
	}
	data, err := readFileUpTo(path, maxConversationFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, explainFileError("keep the conversation in", path, err)
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	// Any other JSON would be read as an empty conversation, and then overwritten.
	if len(data) > 0 && (json.Unmarshal(data, conversation) != nil || conversation.Version == 0 || conversation.Key == "") {
		return nil, fmt.Errorf("%s is not a saved conversation: give --conversation a new file's name", path)
	}
	return conversation, nil
}

// saveConversation replaces the file whole, or not at all.
func saveConversation(path string, conversation *agent.Conversation) error {
	if path == "" || len(conversation.History) == 0 {
		return nil
	}
	file, err := os.CreateTemp(filepath.Dir(path), partialConversation)
	if err == nil {
		defer func() { _ = os.Remove(file.Name()) }()
		if err = errors.Join(json.NewEncoder(file).Encode(conversation), file.Close()); err == nil {
			err = os.Rename(file.Name(), path)
		}
	}
	if err != nil {
		return explainFileError("save the conversation in", path, err)
	}
	return nil
}

func readFileUpTo(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is over the limit of %s", bytesize.Format(limit))
	}
	return data, err
}
