package egress

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const npmConfigTimeout = time.Minute

var hostRegistries struct {
	sync.Mutex
	found map[string]Registry
}

// HostRegistries returns the registries that this machine's npm is configured with, by scope. It asks npm once.
func HostRegistries() (_ map[string]Registry, err error) {
	hostRegistries.Lock()
	defer hostRegistries.Unlock()
	if hostRegistries.found == nil {
		hostRegistries.found, err = askNPM()
	}
	return hostRegistries.found, err
}

func askNPM() (map[string]Registry, error) {
	ctx, cancel := context.WithTimeout(context.Background(), npmConfigTimeout)
	defer cancel()
	// --global leaves out the .npmrc of a project in the working folder.
	output, err := exec.CommandContext(ctx, "npm", "config", "list", "--json", "--global", "--no-update-notifier").Output()
	var config map[string]any
	if err == nil {
		err = json.Unmarshal(output, &config)
	}
	if err != nil {
		if registry := os.Getenv("NPM_CONFIG_REGISTRY"); registry != "" && !hasNPM() {
			return map[string]Registry{"": {URL: registry, CABundle: os.Getenv("NODE_EXTRA_CA_CERTS")}}, nil
		}
		return nil, fmt.Errorf("Network.NPM asks this machine's npm for its registry: %w; install npm, or without it set NPM_CONFIG_REGISTRY", err)
	}
	text := func(key string) string { value, _ := config[key].(string); return value }
	// npm shows no credentials, nor a URL that has some.
	settings := readNPMSettings(text("globalconfig"), text("userconfig"))
	registries := map[string]Registry{}
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(config)), maps.Keys(settings)) {
		if scope, isScoped := strings.CutSuffix(key, ":registry"); isScoped && strings.HasPrefix(key, "@") || key == "registry" {
			if !isScoped {
				scope = ""
			}
			address := cmp.Or(settings[key], text(key))
			registries[scope] = Registry{
				URL: address, Authorization: npmAuthorization(settings, address),
				CABundle: cmp.Or(text("cafile"), os.Getenv("NODE_EXTRA_CA_CERTS")), Unverified: config["strict-ssl"] == false,
			}
		}
	}
	return registries, nil
}

func hasNPM() bool {
	_, err := exec.LookPath("npm")
	return err == nil
}

var npmVariable = regexp.MustCompile(`\$\{(\w+)\??\}`)

// readNPMSettings reads files, of which later ones win, and then the variables.
func readNPMSettings(files ...string) map[string]string {
	settings := map[string]string{}
	for _, file := range files {
		content, _ := os.ReadFile(file) // npm does without a missing one too
		for line := range strings.Lines(string(content)) {
			line = npmVariable.ReplaceAllStringFunc(line, func(use string) string { return os.Getenv(strings.Trim(use, "${?}")) })
			if key, value, found := strings.Cut(line, "="); found {
				settings[strings.TrimSpace(key)] = npmValue(strings.TrimSpace(value))
			}
		}
	}
	const prefix = "npm_config_"
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); value != "" && strings.HasPrefix(strings.ToLower(name), prefix) {
			if name = name[len(prefix):]; !strings.HasPrefix(name, "//") {
				name = strings.ToLower(name)
			}
			settings[name] = value
		}
	}
	return settings
}

// npmValue takes off quotes, or else a comment.
func npmValue(text string) string {
	if unquoted := strings.Trim(text, `"'`); len(unquoted) == len(text)-2 {
		return unquoted
	} else if end := strings.IndexAny(text, ";#"); end >= 0 {
		return strings.TrimSpace(text[:end])
	}
	return text
}

// npmAuthorization finds the credentials whose key, as in //HOST/PATH/:_authToken, is the longest that a registry's URL begins with.
func npmAuthorization(settings map[string]string, registry string) string {
	address, err := url.Parse(registry)
	if err != nil {
		return ""
	}
	for place := "//" + address.Host + strings.TrimSuffix(address.Path, "/"); len(place) > len("//"); place = place[:strings.LastIndexByte(place, '/')] {
		get := func(name string) string { return cmp.Or(settings[place+"/:"+name], settings[place+":"+name]) }
		password, _ := base64.StdEncoding.DecodeString(get("_password"))
		switch {
		case get("_authToken") != "":
			return "Bearer " + get("_authToken")
		case get("_auth") != "":
			return "Basic " + get("_auth")
		case get("username") != "":
			return basicAuthorization(get("username"), string(password))
		}
	}
	return ""
}
