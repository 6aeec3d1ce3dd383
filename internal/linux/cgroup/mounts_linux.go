package cgroup

import (
	"path/filepath"
	"slices"
	"strings"
)

// A mount is a cgroup hierarchy as this process sees it.
type mount struct {
	version int
	options []string // on v1, its controllers are among them
	point   string
	own     string // the directory of this process's cgroup
}

var unescapeMountPath = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// parseMounts reads /proc/self/mountinfo and /proc/self/cgroup. It returns one mount for each
// hierarchy in which the process's cgroup is in view: the last, as that may cover earlier ones.
func parseMounts(mountinfo, membership string) []mount {
	var mounts []mount
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		if m, ok := findMount(mountinfo, fields[1], fields[2]); ok {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// findMount looks for the hierarchy with the given controllers, which on v2 is given none.
func findMount(mountinfo, controllers, cgroup string) (found mount, ok bool) {
	version, filesystem := 2, "cgroup2"
	if controllers != "" {
		version, filesystem = 1, "cgroup"
	}
	controller, _, _ := strings.Cut(controllers, ",")
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		place, source := strings.Split(before, " "), strings.Split(after, " ")
		if len(place) < 5 || len(source) < 3 || source[0] != filesystem {
			continue
		}
		options := strings.Split(source[2], ",")
		if version == 1 && !slices.Contains(options, controller) {
			continue
		}
		root, point := unescapeMountPath(place[3]), unescapeMountPath(place[4])
		if relative, inside := below(root, cgroup); inside {
			found, ok = mount{version, options, point, filepath.Join(point, relative)}, true
		}
	}
	return found, ok
}

// below returns path relative to root, if it is root or inside it. It does not clean them: seen
// from a cgroup namespace, "/.." is a place above "/".
func below(root, path string) (relative string, inside bool) {
	rest, inside := strings.CutPrefix(path+"/", strings.TrimSuffix(root, "/")+"/")
	relative = filepath.Join(".", rest)
	return relative, inside && filepath.IsLocal(relative)
}
