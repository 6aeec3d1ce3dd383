package egress

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"sync"
)

const (
	// npmHost is a host of its own, as npm puts a registry's host, but not always its path, into a lock file's links.
	npmHost = "npm.cellar.invalid"

	// The short form of a package's page, which has all that installing needs.
	npmAccept = "application/vnd.npm.install-v1+json, application/json;q=0.8"
	// A registry may send the long form. It is read a version at a time, and its rewritten form is within maxPageSize.
	maxNPMPageSize    = 256 << 20
	maxNPMVersionSize = 8 << 20
)

// npmPath matches /NAME and /NAME/-/FILE.tgz, where NAME may have a scope.
var npmPath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^/((?:(@\w[\w.-]{0,99})/)?\w[\w.-]{0,213})(?:/-/(\w[\w.+-]{0,499}\.tgz))?$`)
})

// Registry is a source of npm packages.
type Registry struct {
	URL           string
	Authorization string // the header's value, if it needs one
	CABundle      string
	Unverified    bool // its certificate is not checked
}

// npmPreset serves packages' pages and archives from the registry of their scope, or else that of "".
// Its links are not sealed like pip's, because lock files keep them for longer than a proxy lives.
type npmPreset struct {
	registries map[string]*upstream
	pages      turns
}

func newNPMPreset(registries map[string]Registry, d dialer) (*npmPreset, error) {
	p := &npmPreset{map[string]*upstream{}, make(turns, maxPagesAtOnce)}
	for scope, registry := range registries {
		base, err := url.Parse(registry.URL)
		var origin endpoint
		if err == nil {
			origin, err = urlEndpoint(base)
		}
		if err != nil { // it may quote a password
			return nil, errors.New("an npm registry is not an http or https URL; check `npm config list`")
		}
		trust, err := newTrust(Index{CABundle: registry.CABundle})
		if err != nil {
			return nil, errors.New("npm's CA bundle cannot be read; correct its cafile setting")
		}
		if registry.Unverified {
			trust.unchecked = []endpoint{origin}
		}
		u := newUpstream(base, origin, trust, d)
		u.authorization = cmp.Or(u.authorization, registry.Authorization)
		u.unauthorized = refusal{npmHost, "the registry did not accept the host's credentials; the operator must correct them in .npmrc"}
		p.registries[scope] = u
	}
	if p.registries[""] == nil {
		return nil, errors.New("no npm registry is configured; set npm's registry")
	}
	return p, nil
}

func (*npmPreset) addEnv(env map[string]string) {
	env["npm_config_registry"] = "http://" + npmHost + "/"
	env["npm_config_omit_lockfile_registry_resolved"] = "true" // so that a lock file works outside too
	for _, name := range []string{"audit", "fund", "update_notifier"} {
		env["npm_config_"+name] = "false"
	}
}

// serve returns an error only if it has written nothing.
func (p *npmPreset) serve(w http.ResponseWriter, r *http.Request) error {
	match := npmPath().FindStringSubmatch(r.URL.Path)
	if match == nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return refusal{npmHost, "it is read-only, and serves only packages' pages and archives; install packages by name"}
	}
	w.Header().Set("Cache-Control", "no-store")
	name, registry, file := match[1], cmp.Or(p.registries[match[2]], p.registries[""]), match[3]
	if file != "" {
		// Most registries keep archives at this path, which saves reading the page again.
		response, err := registry.fetchFile(r, registry.base.JoinPath(name, "-", file))
		if err != nil {
			return err
		}
		if response.StatusCode/100 != 4 {
			return registry.relayFile(w, r, response)
		}
		_ = response.Body.Close()
	}
	response, err := registry.fetch(r.Context(), http.MethodGet, registry.base.JoinPath(strings.Replace(name, "/", "%2f", 1)), http.Header{"Accept": {npmAccept}})
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return registry.relayFailure(w, response)
	}
	if err := p.pages.take(r.Context()); err != nil {
		return err
	}
	if file == "" {
		defer p.pages.give()
		return serveNPMPage(w, response.Body, name)
	}
	var archive *url.URL
	err = readNPMPage(response.Body, new(json.RawMessage), func(number string, version *npmVersion) error {
		if archiveName(name, number) == file {
			archive, _ = response.Request.URL.Parse(version.Dist.Tarball)
		}
		return nil
	})
	if p.pages.give(); err != nil {
		return err
	} else if archive == nil {
		http.NotFound(w, r)
		return nil
	}
	return registry.serveFile(w, r, archive)
}

func archiveName(name, version string) string { return path.Base(name) + "-" + version + ".tgz" }

// npmVersion has only the fields that installers use, so that no link of the registry's reaches the guest.
type npmVersion struct {
	Name                 json.RawMessage `json:"name,omitempty"`
	Version              json.RawMessage `json:"version,omitempty"`
	Deprecated           json.RawMessage `json:"deprecated,omitempty"`
	Dependencies         json.RawMessage `json:"dependencies,omitempty"`
	OptionalDependencies json.RawMessage `json:"optionalDependencies,omitempty"`
	PeerDependencies     json.RawMessage `json:"peerDependencies,omitempty"`
	PeerDependenciesMeta json.RawMessage `json:"peerDependenciesMeta,omitempty"`
	BundleDependencies   json.RawMessage `json:"bundleDependencies,omitempty"`
	Bin                  json.RawMessage `json:"bin,omitempty"`
	Directories          json.RawMessage `json:"directories,omitempty"`
	Engines              json.RawMessage `json:"engines,omitempty"`
	OS                   json.RawMessage `json:"os,omitempty"`
	CPU                  json.RawMessage `json:"cpu,omitempty"`
	Libc                 json.RawMessage `json:"libc,omitempty"`
	Scripts              json.RawMessage `json:"scripts,omitempty"`
	HasInstallScript     json.RawMessage `json:"hasInstallScript,omitempty"`
	HasShrinkwrap        json.RawMessage `json:"_hasShrinkwrap,omitempty"`
	Dist                 struct {
		Tarball   string          `json:"tarball"`
		Integrity json.RawMessage `json:"integrity,omitempty"`
		Shasum    json.RawMessage `json:"shasum,omitempty"`
	} `json:"dist"`
}

func serveNPMPage(w http.ResponseWriter, body io.Reader, name string) error {
	page := struct {
		Name     string                     `json:"name"`
		Tags     json.RawMessage            `json:"dist-tags,omitempty"`
		Versions map[string]json.RawMessage `json:"versions"`
	}{Name: name, Versions: map[string]json.RawMessage{}}
	size := 0
	err := readNPMPage(body, &page.Tags, func(number string, version *npmVersion) (err error) {
		version.Dist.Tarball = "http://" + npmHost + "/" + name + "/-/" + url.PathEscape(archiveName(name, number))
		page.Versions[number], err = json.Marshal(version)
		if size += len(number) + len(page.Versions[number]); size > maxPageSize {
			return upstreamError(fmt.Sprintf("the package's page is over the limit of %d MiB", maxPageSize>>20))
		}
		return err
	})
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page)
	}
	return err
}

// readNPMPage keeps a page's tags, and calls visit with each of its versions.
func readNPMPage(body io.Reader, tags *json.RawMessage, visit func(number string, version *npmVersion) error) error {
	allowance := &io.LimitedReader{R: io.LimitReader(body, maxNPMPageSize), N: maxNPMVersionSize}
	decoder := json.NewDecoder(allowance)
	eachMember := func(read func(key string) error) error {
		if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
			return errors.New("not an object")
		}
		for decoder.More() {
			allowance.N = maxNPMVersionSize
			token, err := decoder.Token()
			key, _ := token.(string)
			if err != nil {
				return err
			} else if err := read(key); err != nil {
				return err
			}
		}
		_, err := decoder.Token()
		return err
	}
	err := eachMember(func(key string) error {
		switch key {
		case "dist-tags":
			return decoder.Decode(tags)
		case "versions":
			return eachMember(func(number string) error {
				var version npmVersion
				if err := decoder.Decode(&version); err != nil {
					return err
				}
				return visit(number, &version)
			})
		}
		return decoder.Decode(new(json.RawMessage))
	})
	if _, isOurs := errors.AsType[upstreamError](err); err == nil || isOurs {
		return err
	}
	return upstreamError(fmt.Sprintf("the answer is not a whole page of an npm package, of up to %d MiB; the operator must check npm's registry", maxNPMPageSize>>20))
}
