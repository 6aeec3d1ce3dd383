package egress

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/url"
	"path"
	"strings"
)

// sealer turns the URLs in an index's pages into links that the guest can
// neither forge nor read, as they may hold tokens. It keeps no table, so the
// number of pages that a guest asks for costs no memory.
type sealer struct{ aead cipher.AEAD }

func newSealer() (sealer, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // never fails
	block, err := aes.NewCipher(key)
	if err != nil {
		return sealer{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return sealer{aead}, err
}

// seal keeps the file's name and the hash in the fragment, as installers read both from the link.
func (s sealer) seal(index int, file *url.URL) string {
	target := *file
	target.Fragment, target.RawFragment = "", ""
	name := path.Base(file.Path)
	token := base64.RawURLEncoding.EncodeToString(s.aead.Seal(nil, nil, []byte(target.String()), boundTo(index, name)))
	link := url.URL{Scheme: "http", Host: presetHost, Path: fmt.Sprintf("/%d/files/%s/%s", index, token, name), Fragment: file.Fragment}
	return link.String()
}

// open returns the URL behind a link, or that of the metadata file beside it.
func (s sealer) open(index int, token, name string) (*url.URL, bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return nil, false
	}
	name, wantsMetadata := strings.CutSuffix(name, metadataSuffix)
	text, err := s.aead.Open(nil, nil, sealed, boundTo(index, name))
	if err != nil {
		return nil, false
	}
	file, err := url.Parse(string(text))
	if err == nil && wantsMetadata {
		file.Path, file.RawPath = file.Path+metadataSuffix, file.EscapedPath()+metadataSuffix
	}
	return file, err == nil
}

func boundTo(index int, name string) []byte { return fmt.Appendf(nil, "%d/%s", index, name) }
