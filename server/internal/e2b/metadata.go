package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// As in E2B, a file's metadata is in its extended attributes, so it goes where
// the file goes. A sandbox's file methods know nothing of those, so commands do the work.
const (
	metadataHeader  = "X-Metadata-"
	maxMetadataSize = 4096

	setMetadata = `
for path in paths:
    for name, value in metadata.items():
        os.setxattr(path, "user.e2b." + name, value.encode())`
	getMetadata = `
found = {}
for path in paths:
    with contextlib.suppress(OSError):
        for name in os.listxattr(path):
            if name.startswith("user.e2b."):
                found.setdefault(path, {})[name[9:]] = os.getxattr(path, name).decode(errors="replace")
json.dump(found, sys.stdout)`
)

func metadataOf(header http.Header) (map[string]string, error) {
	metadata, size := map[string]string{}, 0
	for field, values := range header {
		if name, is := strings.CutPrefix(field, metadataHeader); is {
			metadata[strings.ToLower(name)] = values[0]
			size += len(name) + len(values[0])
		}
	}
	if size > maxMetadataSize {
		return nil, api.Invalid.Errorf("the metadata is %d bytes: keep it within %d", size, maxMetadataSize)
	}
	return metadata, nil
}

// runOnFiles runs one of the scripts on paths below folder, and returns what it prints.
func (c *call) runOnFiles(script, folder string, paths []string, metadata map[string]string) (string, error) {
	input, err := json.Marshal([]any{paths, metadata})
	if err != nil {
		return "", err
	}
	command := `exec "$VIRTUAL_ENV/bin/python" -I -S -c 'import contextlib, json, os, sys` + "\npaths, metadata = json.load(sys.stdin)" + script + "'"
	result, err := c.sandbox.Shell(c.Ctx, command, cellar.WithDir(folder), cellar.WithStdin(strings.NewReader(string(input))))
	if err != nil {
		return "", err
	}
	if result.Status != cellar.StatusOK || result.TruncatedBytes > 0 {
		lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
		return "", api.Unsupported.Errorf("this sandbox failed to keep metadata on files (%.200s): keep it in a file of its own",
			cmp.Or(lines[len(lines)-1], result.Hint, "there is too much of it"))
	}
	return result.Stdout, nil
}

func (c *call) writeMetadata(name string, metadata map[string]string) error {
	if len(metadata) == 0 {
		return nil
	}
	_, err := c.runOnFiles(setMetadata, path.Dir(name), []string{path.Base(name)}, metadata)
	if known := c.session.hasMetadata.Load(); err != nil || known != nil && *known {
		return err
	}
	return c.changeNotes(func(n *notes) error {
		n.HasMetadata = true
		return nil
	})
}

// addMetadata fills in the entries of files below folder. It costs nothing until an upload has had metadata.
func (c *call) addMetadata(folder string, entries []entry) error {
	if c.session.hasMetadata.Load() == nil {
		notes, err := c.readNotes()
		if err != nil {
			return err
		}
		c.session.hasMetadata.CompareAndSwap(nil, &notes.HasMetadata)
	}
	if !*c.session.hasMetadata.Load() {
		return nil
	}
	files := map[string]*entry{}
	var paths []string
	for i, each := range entries {
		if each.Type == typeFile {
			relative := strings.TrimPrefix(each.Path, folder+"/")
			files[relative], paths = &entries[i], append(paths, relative)
		}
	}
	if len(paths) == 0 {
		return nil
	}
	printed, err := c.runOnFiles(getMetadata, folder, paths, nil)
	if err != nil {
		return err
	}
	var found map[string]map[string]string
	if json.Unmarshal([]byte(printed), &found) != nil {
		return api.Invalid.Errorf("the sandbox's Python did not give the files' metadata: undo what was done to it")
	}
	for relative, file := range files {
		file.Metadata = found[relative]
	}
	return nil
}
