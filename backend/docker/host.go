package docker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
)

// endpoint is where an engine listens.
type endpoint struct {
	host string
	// certificates is a folder of ca.pem, cert.pem and key.pem, unless DOCKER_CERT_PATH decides.
	certificates string
}

// findEngine looks where the docker command does, and then where Podman listens. It connects to nothing.
func findEngine(host string, sockets []string) (endpoint, error) {
	home, _ := os.UserHomeDir()
	settings := cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))
	if host = cmp.Or(host, os.Getenv("DOCKER_HOST"), os.Getenv("CONTAINER_HOST")); host != "" {
		found := endpoint{host: withoutLogin(host)}
		if strings.HasPrefix(host, "tcp://") && os.Getenv(client.EnvTLSVerify) != "" && os.Getenv(client.EnvOverrideCertPath) == "" {
			found.certificates = settings // the client library would speak plain HTTP
		}
		return found, nil
	}
	var config struct{ CurrentContext string }
	_ = readJSON(filepath.Join(settings, "config.json"), &config) // there need be none
	if name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.CurrentContext, "default"); name != "default" {
		return contextEndpoint(settings, name)
	}
	for _, socket := range sockets {
		if exists(socket) {
			return endpoint{host: "unix://" + socket}, nil
		}
	}
	return endpoint{host: client.DefaultDockerHost}, nil
}

// withoutLogin drops a user and password, which serve no purpose here and would show in messages.
func withoutLogin(host string) string {
	scheme, address, _ := strings.Cut(host, "://")
	if at := strings.LastIndexByte(address, '@'); at >= 0 && scheme != "unix" && scheme != "npipe" {
		return scheme + "://" + address[at+1:]
	}
	return host
}

func usualSockets() []string {
	sockets := []string{"/var/run/docker.sock"}
	if folder := os.Getenv("XDG_RUNTIME_DIR"); folder != "" {
		sockets = append(sockets, folder+"/docker.sock", folder+"/podman/podman.sock")
	}
	return append(sockets, "/run/podman/podman.sock")
}

func contextEndpoint(settings, name string) (endpoint, error) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	var meta struct {
		Endpoints struct{ Docker struct{ Host string } }
	}
	if readJSON(filepath.Join(settings, "contexts", "meta", id, "meta.json"), &meta) != nil || meta.Endpoints.Docker.Host == "" {
		return endpoint{}, fmt.Errorf("%w: the Docker context %q cannot be read: pick another with `docker context use`, or set DOCKER_HOST", cellar.ErrInvalid, name)
	}
	found := endpoint{host: withoutLogin(meta.Endpoints.Docker.Host)}
	if folder := filepath.Join(settings, "contexts", "tls", id, "docker"); exists(folder) {
		found.certificates = folder
	}
	return found, nil
}

func (e endpoint) options() []client.Opt {
	secure := client.WithTLSClientConfigFromEnv()
	if e.certificates != "" {
		file := func(name string) string {
			if path := filepath.Join(e.certificates, name); exists(path) {
				return path
			}
			return ""
		}
		secure = client.WithTLSClientConfig(file("ca.pem"), file("cert.pem"), file("key.pem"))
	}
	return []client.Opt{secure, client.WithHost(e.host)}
}

func readJSON(path string, value any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, value)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
