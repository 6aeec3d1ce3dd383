package cloudstandin

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const googleToken = "stand-in-access-token"

var serviceAccountKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, _ := rsa.GenerateKey(rand.Reader, 2048) // the size is valid
	return key
})

// KeyFile writes a service account's key file, whose tokens come from the stand-in.
func (v *Vertex) KeyFile(t *testing.T) string {
	t.Helper()
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(serviceAccountKey())})
	content, _ := json.Marshal(object{
		"type": "service_account", "project_id": Project, "private_key_id": "1", "private_key": string(key),
		"client_email": "tests@" + Project + ".invalid", "token_uri": v.URL + "/token",
	})
	path := filepath.Join(t.TempDir(), "key.json")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func grantGoogleToken(w http.ResponseWriter, r *http.Request) {
	parts := append(strings.Split(r.PostFormValue("assertion"), "."), "", "")
	claims, _ := base64.RawURLEncoding.DecodeString(parts[1])
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	if rsa.VerifyPKCS1v15(&serviceAccountKey().PublicKey, crypto.SHA256, digest[:], signature) != nil || !strings.Contains(string(claims), "auth/cloud-platform") {
		answer(w, http.StatusBadRequest, object{"error": "invalid_grant"})
		return
	}
	answer(w, http.StatusOK, object{"access_token": googleToken, "token_type": "Bearer", "expires_in": 3600})
}
