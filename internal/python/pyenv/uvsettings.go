package pyenv

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
)

// uvSettings is what the operator has told uv about indexes. uv has no command
// that prints it with the credentials, or that tells a setting from a default.
type uvSettings struct {
	primary       string
	extra         []string
	insecureHosts []string
}

// uvFile is a uv.toml, or its [pip] table.
type uvFile struct {
	Index []struct {
		Name, URL         string
		Default, Explicit bool
	}
	IndexURL      string   `toml:"index-url"`
	ExtraIndexURL []string `toml:"extra-index-url"`
	InsecureHosts []string `toml:"allow-insecure-host"`
	Pip           *uvFile
}

// readUVSettings takes the variables first, then the user's file, then the system's, as uv does.
func readUVSettings() (uvSettings, error) {
	s := uvSettings{primary: cmp.Or(namedIndex(os.Getenv("UV_DEFAULT_INDEX")), os.Getenv("UV_INDEX_URL"))}
	for _, index := range strings.Fields(os.Getenv("UV_INDEX") + " " + os.Getenv("UV_EXTRA_INDEX_URL")) {
		s.extra = append(s.extra, namedIndex(index))
	}
	s.addInsecure(strings.Fields(os.Getenv("UV_INSECURE_HOST")))
	for _, path := range uvConfigFiles() {
		var file uvFile
		if _, err := toml.DecodeFile(path, &file); err != nil {
			return s, fmt.Errorf("uv's settings in %s cannot be read (%s); correct that file", path, oneLine(hideCredentials(err.Error())))
		}
		s.add(file.Pip)
		s.add(&file)
	}
	return s, nil
}

func uvConfigFiles() []string {
	if path := os.Getenv("UV_CONFIG_FILE"); path != "" {
		return []string{path}
	}
	if off, _ := strconv.ParseBool(os.Getenv("UV_NO_CONFIG")); off {
		return nil
	}
	user := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))
	system := append(filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")), "/etc")
	fileIn := func(dir string) string { return filepath.Join(dir, "uv", "uv.toml") }
	var files []string
	for _, dirs := range [][]string{{user}, system} {
		if i := slices.IndexFunc(dirs, func(dir string) bool { return filepath.IsAbs(dir) && isFile(fileIn(dir)) }); i >= 0 {
			files = append(files, fileIn(dirs[i]))
		}
	}
	return files
}

func (s *uvSettings) add(file *uvFile) {
	if file == nil {
		return
	}
	for _, index := range file.Index {
		switch address := withUVCredentials(index.Name, index.URL); {
		case index.Explicit: // only for packages that a project pins to it
		case index.Default:
			s.primary = cmp.Or(s.primary, address)
		default:
			s.extra = append(s.extra, address)
		}
	}
	s.primary = cmp.Or(s.primary, file.IndexURL)
	s.extra = append(s.extra, file.ExtraIndexURL...)
	s.addInsecure(file.InsecureHosts)
}

// addInsecure takes hosts, which uv lets be written as URLs.
func (s *uvSettings) addInsecure(hosts []string) {
	for _, host := range hosts {
		if address, err := url.Parse(host); err == nil && address.Host != "" {
			host = address.Host
		}
		s.insecureHosts = append(s.insecureHosts, host)
	}
}

// namedIndex reads URL or NAME=URL.
func namedIndex(text string) string {
	if name, address, ok := strings.Cut(text, "="); ok && !strings.Contains(name, ":") {
		return withUVCredentials(name, address)
	}
	return text
}

func withUVCredentials(name, address string) string {
	prefix := "UV_INDEX_" + strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToUpper(name))
	user, password := os.Getenv(prefix+"_USERNAME"), os.Getenv(prefix+"_PASSWORD")
	parsed, err := url.Parse(address)
	if err != nil || name == "" || user+password == "" {
		return address
	}
	parsed.User = url.UserPassword(user, password)
	return parsed.String()
}
