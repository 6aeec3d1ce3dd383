//go:build !slim

package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server"
)

const maxSettingsSize = 1 << 20

// serverFile is what `cellar serve --config` reads.
type serverFile struct {
	Tenants      map[string]tenantEntry      `toml:"tenants"`
	Environments map[string]environmentEntry `toml:"environments"`
	OAuth        *server.OAuth               `toml:"oauth"`
	folder       string
}

type tenantEntry struct {
	Token      string                 `toml:"token"`
	TokenEnv   string                 `toml:"token_env"`
	TokenFile  string                 `toml:"token_file"`
	Identities []string               `toml:"identities"`
	Quota      int                    `toml:"quota"`
	Memory     size                   `toml:"memory"`
	Disk       size                   `toml:"disk"`
	Secrets    map[string]secretEntry `toml:"secrets"`
}

type secretEntry struct {
	Hosts     []string `toml:"hosts"`
	ValueEnv  string   `toml:"value_env"`
	ValueFile string   `toml:"value_file"`
	Header    string   `toml:"header"`
}

func (t tenantEntry) secrets(folder string) (secrets []cellar.Secret, err error) {
	for _, name := range slices.Sorted(maps.Keys(t.Secrets)) {
		entry := t.Secrets[name]
		value := os.Getenv(cmp.Or(entry.ValueEnv, name))
		if entry.ValueFile != "" {
			if value, err = readSettings(beside(folder, entry.ValueFile)); err != nil {
				return nil, fmt.Errorf("cannot read the value_file of its secret %s: %w", name, err)
			}
		}
		if value = strings.TrimSpace(value); value == "" {
			return nil, fmt.Errorf("its secret %s has no value: give it a value_env that is set, or a value_file", name)
		}
		secrets = append(secrets, cellar.Secret{Name: name, Value: value, Hosts: entry.Hosts, Header: entry.Header})
	}
	return secrets, nil
}

// beside returns a path from the file, which is relative to its folder.
func beside(folder, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}

// size is written as a flag's is, such as "2GiB".
type size int64

func (s *size) UnmarshalText(text []byte) error { return sizeValue((*int64)(s)).Set(string(text)) }

type environmentEntry struct {
	Image      string            `toml:"image"`
	Dockerfile string            `toml:"dockerfile"`
	Python     string            `toml:"python"`
	Packages   []string          `toml:"packages"`
	Preload    []string          `toml:"preload"`
	Env        map[string]string `toml:"env"`
}

func readServerFile(path string) (*serverFile, error) {
	file := &serverFile{folder: filepath.Dir(path)}
	if path == "" {
		return file, nil
	}
	text, err := readSettings(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read --config: %w", err)
	}
	metadata, err := toml.Decode(text, file)
	if err != nil {
		return nil, fmt.Errorf("%s is malformed: %w", path, err)
	}
	if unknown := metadata.Undecoded(); len(unknown) > 0 {
		return nil, fmt.Errorf("%s has the unknown setting %q: [tenants.NAME] takes token, token_env, token_file, identities, quota, memory, disk and secrets, "+
			"[oauth] takes issuer, resource, audience, claim and scopes, "+
			"and [environments.NAME] takes image, dockerfile, python, packages, preload and env", path, unknown[0].String())
	}
	return file, nil
}

func readSettings(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxSettingsSize+1))
	if len(content) > maxSettingsSize {
		return "", fmt.Errorf("%s is over 1 MiB: check that it is the right file", path)
	}
	return string(bytes.TrimPrefix(content, []byte("\ufeff"))), err
}

// tenants returns who may use the server, and the token if one had to be made.
func (f *serverFile) tenants(private bool) (tenants []server.Tenant, madeToken string, err error) {
	token := strings.TrimSpace(os.Getenv("CELLAR_TOKEN"))
	if private { // its one tenant is the parent process
		f.OAuth = nil
	}
	if private || token == "" && len(f.Tenants) == 0 {
		var secret [24]byte
		_, _ = rand.Read(secret[:])
		madeToken = "e2b_" + hex.EncodeToString(secret[:]) // the only form that some of E2B's clients accept
		return []server.Tenant{{Name: defaultTenant, Tokens: []string{madeToken}, Operator: private}}, madeToken, nil
	}
	tenants, err = f.listed(token)
	return tenants, "", err
}

// listed returns the file's tenants, and the default one if it has this token.
func (f *serverFile) listed(token string) (tenants []server.Tenant, _ error) {
	entries := map[string]tenantEntry{}
	maps.Copy(entries, f.Tenants)
	if _, listed := entries[defaultTenant]; token != "" && !listed {
		entries[defaultTenant] = tenantEntry{}
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		tokens, err := entries[name].tokens(f.folder)
		if err != nil {
			return nil, fmt.Errorf("tenant %q: %w", name, err)
		}
		if name == defaultTenant && token != "" && !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
		if len(tokens)+len(entries[name].Identities) == 0 { // the server would say so too, but only after packages are installed
			return nil, fmt.Errorf("tenant %q has no token: give it token, token_env or token_file", name)
		}
		entry := entries[name]
		secrets, err := entry.secrets(f.folder)
		if err != nil {
			return nil, fmt.Errorf("tenant %q: %w", name, err)
		}
		tenants = append(tenants, server.Tenant{
			Secrets: secrets, Name: name, Tokens: tokens, Identities: entry.Identities, Quota: entry.Quota, Share: cellar.Share{Memory: int64(entry.Memory), Disk: int64(entry.Disk)},
		})
	}
	return tenants, nil
}

// lockOut takes a token file that is empty or gone as a revocation. Its tenant
// keeps its sandboxes, under a token that nobody knows, until the file has one again.
func (f *serverFile) lockOut(nobodysToken string) {
	for name, entry := range f.Tenants {
		tokens, err := tenantEntry{TokenFile: entry.TokenFile}.tokens(f.folder)
		if entry.TokenFile != "" && len(tokens) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
			entry.TokenFile, entry.Token = "", cmp.Or(entry.Token, fmt.Sprintf("%s%x", nobodysToken, name))
			f.Tenants[name] = entry
		}
	}
}

func (t tenantEntry) tokens(folder string) (tokens []string, err error) {
	if t.Token != "" {
		tokens = append(tokens, t.Token)
	}
	if t.TokenEnv != "" {
		token := strings.TrimSpace(os.Getenv(t.TokenEnv))
		if token == "" {
			return nil, fmt.Errorf("the variable %s is empty: set it to the tenant's token", t.TokenEnv)
		}
		tokens = append(tokens, token)
	}
	if path := t.TokenFile; path != "" {
		text, err := readSettings(beside(folder, path))
		if err != nil {
			return nil, fmt.Errorf("cannot read its token_file: %w", err)
		}
		// By line and not by word, so that a comment is refused instead of becoming tokens.
		for line := range strings.Lines(text) {
			if token := strings.TrimSpace(line); token != "" {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens, nil
}

func (f *serverFile) environments() map[string]cellar.Environment {
	environments := map[string]cellar.Environment{}
	for name, entry := range f.Environments {
		if entry.Dockerfile != "" && !filepath.IsAbs(entry.Dockerfile) {
			entry.Dockerfile = filepath.Join(f.folder, entry.Dockerfile)
		}
		environments[name] = cellar.Environment{Image: entry.Image, Dockerfile: entry.Dockerfile, Python: entry.Python, Packages: entry.Packages, Preload: entry.Preload, Env: entry.Env}
	}
	return environments
}

// keepToken returns the token that the first server with this state folder made, so that its clients go on working.
func keepToken(dir, made string) (string, error) {
	path := filepath.Join(dir, "token")
	kept, err := readSettings(path)
	if kept = strings.TrimSpace(kept); kept != "" {
		return kept, err
	} else if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(path, []byte(made+"\n"), 0o600))
	}
	if err != nil {
		return "", fmt.Errorf("cannot keep the token in --state-dir: %w; give a folder that this user owns", err)
	}
	return made, nil
}
