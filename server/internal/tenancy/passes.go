package tenancy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
)

// A pass stands in for a token for one subject, such as a sandbox. It is the
// name of the token's key followed by that key's MAC of the subject. Nothing is
// stored, so every server that has the token honours it, and none that has dropped it.
const keyNameSize = 16

type passKey struct {
	secret []byte
	tenant string
}

func mac(secret []byte, text string) []byte {
	hash := hmac.New(sha256.New, secret)
	hash.Write([]byte(text))
	return hash.Sum(nil)
}

func passKeyOf(token string) (name string, secret []byte) {
	return hex.EncodeToString(mac([]byte(token), "cellar pass key name"))[:keyNameSize], mac([]byte(token), "cellar pass key")
}

// Pass returns the pass that a token gives for subject.
func Pass(token, subject string) string {
	name, secret := passKeyOf(token)
	return name + hex.EncodeToString(mac(secret, subject))
}

// Redeem returns the tenant whose token gave this pass for subject, or nil.
func (d *Directory) Redeem(pass, subject string) *Tenant {
	if len(pass) < keyNameSize {
		return nil
	}
	l := d.current.Load()
	key, known := l.passKeys[pass[:keyNameSize]]
	if !known || !hmac.Equal([]byte(pass[keyNameSize:]), []byte(hex.EncodeToString(mac(key.secret, subject)))) {
		return nil
	}
	return l.tenants[key.tenant]
}
