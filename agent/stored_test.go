package agent_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar/agent"
)

// The samples in testdata stand for what users have stored. Add to them, and never change one.

func TestAConversationOfVersion1GoesOn(t *testing.T) {
	sample := must(os.ReadFile("testdata/conversation-1.json"))
	talk, fake := fakeTalk(t)
	var stored, kept any
	equal(t, json.Unmarshal(sample, &stored), nil)
	equal(t, json.Unmarshal(sample, &talk.conversation), nil)
	equal(t, json.Unmarshal(must(json.Marshal(talk.conversation)), &kept), nil)
	keeps(t, "conversation", kept, stored)

	talk.NoProfile = true
	equal(t, talk.ask(nil).Reason, agent.ReasonAnswered)
	history := talk.lastRequest().History
	contains(t, history[0].Text(), "left out", "Sum it.")
	contains(t, history[2].Text(), "are gone", "`a.csv`")
	equal(t, []any{history[2].Parts[0].ToolResult.Text, len(fake.Calls())}, []any{"NameError", 0})
}

// keeps checks that got has all that is in want. It may have more fields.
func keeps(t *testing.T, path string, got, want any) {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name := range want {
			keeps(t, path+"."+name, fields[name], want[name])
		}
	case []any:
		items, _ := got.([]any)
		items = append(items, make([]any, len(want))...)
		for i := range want {
			keeps(t, fmt.Sprintf("%s[%d]", path, i), items[i], want[i])
		}
	default:
		if got != want {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
	}
}

func TestAnArtifactFolderOfLayout1Opens(t *testing.T) {
	store := &agent.DirectoryStore{Dir: t.TempDir()}
	equal(t, os.CopyFS(store.Dir, os.DirFS("testdata/artifacts-1")), nil)
	equal(t, must(store.Save(t.Context(), "chat-1", "o/a.csv", strings.NewReader("four\n"))).Version, 4)
	for version, want := range []string{"four\n", "one\n", "two\n", "three\n"} {
		equal(t, readArtifact(t, store, "chat-1", "o/a.csv", version), want)
	}
	equal(t, readArtifact(t, store, "Chat/2", "b.txt", 1), "hashed\n")

	equal(t, os.WriteFile(filepath.Join(store.Folder("chat-1"), ".versions", ".layout"), []byte("2\n"), 0o600), nil)
	_, err := store.Save(t.Context(), "chat-1", "a", strings.NewReader(""))
	fails(t, err, "upgrade Cellar")
}
