package api

import "github.com/cellar/cellar"

// Secret is the JSON form of [cellar.Secret]. It is only ever in a request.
type Secret struct {
	Name   string   `json:"name" jsonschema:"The variable that holds its placeholder."`
	Value  string   `json:"value"`
	Hosts  []string `json:"hosts" jsonschema:"HOST[:PORT] or *.example.com. They must be allowed too."`
	Header string   `json:"header,omitempty" jsonschema:"A header that gets the value in every request, in place of the variable."`
}

// SecretsRequest replaces a sandbox's own secrets.
type SecretsRequest struct {
	Secrets []Secret `json:"secrets"`
}

// SecretsOf returns the JSON form of secrets.
func SecretsOf(secrets []cellar.Secret) []Secret {
	all := []Secret{}
	for _, secret := range secrets {
		all = append(all, Secret{secret.Name, secret.Value, secret.Hosts, secret.Header})
	}
	return all
}

// LibrarySecrets is the reverse of [SecretsOf].
func LibrarySecrets(secrets []Secret) (all []cellar.Secret) {
	for _, secret := range secrets {
		all = append(all, cellar.Secret{Name: secret.Name, Value: secret.Value, Hosts: secret.Hosts, Header: secret.Header})
	}
	return all
}
