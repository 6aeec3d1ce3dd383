//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar/internal/linux/apparmor"
)

// internal/linux/apparmor's tests run the real parser.
func TestFixInstallsAProfileOnlyWhereOneIsNeeded(t *testing.T) {
	for setting, want := range map[string]int{"0": 0, "1": 1} {
		system := apparmor.System{Setting: filepath.Join(t.TempDir(), "setting"), Profiles: t.TempDir(), Parser: []string{"true"}}
		if err := os.WriteFile(system.Setting, []byte(setting), 0o644); err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		cmd := &cobra.Command{}
		cmd.SetContext(t.Context())
		cmd.SetOut(&out)
		err := allowNamespaces(cmd, system)
		if profiles, _ := os.ReadDir(system.Profiles); err != nil || len(profiles) != want || strings.Count(out.String(), "To undo it") != want {
			t.Errorf("with the setting at %s: %v, %v, %q", setting, profiles, err, out.String())
		}
	}
}
