package agent

import (
	"path"
	"slices"
	"strings"

	"github.com/cellar/cellar"
)

func describeFiles(result *cellar.Result, saved []Artifact) string {
	var artifacts, files []string
	for _, artifact := range saved {
		artifacts = append(artifacts, artifact.reference())
	}
	own, dropped := OwnFiles(result)
	for _, file := range own {
		if !slices.ContainsFunc(saved, func(artifact Artifact) bool { return artifact.Name == file.Path }) {
			files = append(files, nameAndSize(file.Path, file.Size))
		}
	}
	return joinLines(labelled("Files written: ", list(files, dropped)), labelled("Saved for the user: ", list(artifacts, 0)))
}

// OwnFiles returns a result's files without those that tools keep for
// themselves: in hidden folders, virtual environments and node_modules.
// dropped is Result.DroppedFiles, or 0 if the dropped files were of those kinds too.
func OwnFiles(result *cellar.Result) (files []cellar.File, dropped int) {
	environments := map[string]bool{}
	for _, file := range result.Files {
		if root, is := strings.CutSuffix(file.Path, "/pyvenv.cfg"); is {
			environments[root] = true
		} else if root, rest, is := strings.Cut(file.Path, "/lib/python"); is && strings.Contains(rest, "/site-packages/") {
			environments[root] = true
		}
	}
	dropped = result.DroppedFiles
	for _, file := range result.Files {
		folder := path.Dir(file.Path)
		if folder != "." && slices.ContainsFunc(strings.Split(folder, "/"), isToolFolder) {
			dropped = 0 // a guest reports such files last, so those that it dropped are more of them
			continue
		}
		for len(folder) > 1 && !environments[folder] {
			folder = path.Dir(folder)
		}
		if !environments[folder] {
			files = append(files, file)
		}
	}
	return files, dropped
}

func isToolFolder(name string) bool {
	return strings.HasPrefix(name, ".") || name == "site-packages" || name == "node_modules"
}
