package agent_test

import (
	"bytes"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"github.com/cellar/cellar/agent"
)

func TestAnAttachmentThatHasGoneOrChangedIsNotUsed(t *testing.T) {
	for name, spoil := range map[string]func(string) error{
		"gone":    os.Remove,
		"changed": func(path string) error { return os.WriteFile(path, []byte("another user's upload"), 0o600) },
	} {
		for _, stateless := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				talk, fake := fakeTalk(t)
				talk.Stateless, talk.NoProfile = stateless, true
				path := filepath.Join(t.TempDir(), "a.csv")
				equal(t, os.WriteFile(path, []byte("one"), 0o600), nil)
				talk.ask(agent.Prompt("Go.", path))
				equal(t, spoil(path), nil)
				code := runs("exec 1")
				if !stateless {
					code = runs("1")
					equal(t, must(talk.Manager.Sandbox(t.Context(), talk.conversation.Key)).Close(), nil)
				}
				talk.ask(question, code)
				contains(t, talk.conversation.History[2].Text(), "are gone", "`a.csv`")
				_, present := fake.Sandboxes()[len(fake.Sandboxes())-1].File("a.csv")
				equal(t, present, false)
			})
		}
	}
}

func TestAUsersImageIsReadAndChecked(t *testing.T) {
	talk, _ := fakeTalk(t)
	var picture bytes.Buffer
	_ = png.Encode(&picture, image.NewGray(image.Rect(0, 0, 4, 4)))
	path := filepath.Join(t.TempDir(), "a.png")
	equal(t, os.WriteFile(path, picture.Bytes(), 0o600), nil)
	_, err := talk.run(t.Context(), []agent.Part{{Image: &agent.File{Name: "a.png", Content: []byte("damaged")}}})
	fails(t, err, "give a PNG, JPEG, GIF or WebP image")
	talk.ask([]agent.Part{{Image: &agent.File{Path: path}}})
	equal(t, talk.lastRequest().History[0].Parts, []agent.Part{{Image: &agent.File{MIMEType: "image/png", Content: picture.Bytes()}}})
}
