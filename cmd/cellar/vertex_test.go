package main

import (
	"path/filepath"
	"testing"

	"github.com/cellar/cellar/internal/testing/cloudstandin"
)

func TestVertexFromTheCommand(t *testing.T) {
	service := cloudstandin.NewVertex(t)
	out, attached := t.TempDir(), placeFile(t, filepath.Join(t.TempDir(), "in.txt"), "abc")
	cmd := program(t, "run", "--backend", "vertex", "--vertex-base-url", service.URL, "--file", attached, "--out", out,
		"-c", "text = open('in.txt').read()", "-c", "with open('out.txt', 'w') as f: print(f.write(text.upper()))")
	cmd.Env = append(cmd.Env, "CELLAR_PYTHON=", "GOOGLE_CLOUD_PROJECT=", "GOOGLE_APPLICATION_CREDENTIALS="+service.KeyFile(t))
	complete(t, cmd).exits(0).prints("3\n")
	holdsContent(t, filepath.Join(out, "out.txt"), "ABC")
	if left := service.Resources(); len(left) != 1 {
		t.Errorf("the command left %q", left)
	}
}

func TestDescribeOnVertex(t *testing.T) {
	service := cloudstandin.NewVertex(t)
	cmd := program(t, "describe", "--backend", "vertex", "--vertex-base-url", service.URL, placeFile(t, filepath.Join(t.TempDir(), "a.csv"), "shop,paid\nA,2\n"))
	cmd.Env = append(cmd.Env, "CELLAR_PYTHON=", "GOOGLE_CLOUD_PROJECT=", "GOOGLE_APPLICATION_CREDENTIALS="+service.KeyFile(t))
	hasParts(t, complete(t, cmd).exits(0).stdout, "shop", "paid")
}
