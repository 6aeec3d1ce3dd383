package cloudapi

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const knownWords = `invalid_(grant|client|scope|request|rapt)|(unauthorized|disabled|deleted)_client|access_denied|PERMISSION_DENIED|` +
	`expired or revoked|failed to parse private key|private key should be a PEM|could not find default credentials|` +
	`(status code|cannot fetch token:) \d{3}\b|no such host|connection refused|i/o timeout|certificate`

// CredentialsFailure says why credentials could not be found or gave no token, in
// known words alone: a file's name may be a pasted key, and a token server may quote the secret that it was sent.
func CredentialsFailure(err error) string {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return "their file cannot be read: " + file.Err.Error()
	}
	if request, ok := errors.AsType[*url.Error](err); ok && request.Timeout() {
		return "the token server does not answer"
	}
	causes := slices.Compact(regexp.MustCompile(knownWords).FindAllString(err.Error(), 4))
	return cmp.Or(strings.Join(causes, ", "), "they are malformed, or were refused")
}
