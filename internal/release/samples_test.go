package release

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// These folders stand for what users have stored, so their names must never change.
// The other formats' samples are beside the code that reads them: docs/releasing.md lists them.
func TestLastingWorkspacesAreFoundUnderTheirReleasedNames(t *testing.T) {
	for _, stored := range []struct{ tenant, key, folder string }{
		{"", "chat/1", "chat_1-71fa0043b18cd77a92f1791e2c01e50e"},
		{"acme", "語kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk", "_kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk-74e3882a4108e2c2bdeca9680c8d7188"},
	} {
		fake, parent := &cellartest.Fake{}, t.TempDir()
		want := filepath.Join(parent, stored.folder)
		if err := os.Mkdir(want, 0o700); err != nil {
			t.Fatal(err)
		}
		manager := cellar.NewManager(fake, cellar.Config{WorkspaceDir: parent})
		t.Cleanup(func() { _ = manager.Close() })
		if _, err := manager.Tenant(stored.tenant, 0).Sandbox(t.Context(), stored.key); err != nil {
			t.Fatal(err)
		}
		if got := fake.Sandboxes()[0].Request.Workspace; got != want {
			t.Errorf("the workspace is %s, want %s", got, want)
		}
	}
}
