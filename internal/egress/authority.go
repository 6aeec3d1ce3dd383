package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// RenewTrustEvery is how often a guest needs a new result of Trust.
	RenewTrustEvery = 24 * time.Hour
	authorityLife   = 7 * RenewTrustEvery
	leafLife        = 2 * time.Hour
	// clockMargin is for a guest whose clock is not the host's.
	clockMargin = time.Hour
)

// authority vouches for the proxy to sandboxes. Its key is never outside this process's
// memory. It is the same for all of them, so that a client in a kernel works on in a fork or after a pause.
type authority struct {
	key, leafKey *ecdsa.PrivateKey
	name         pkix.Name
}

var theAuthority = sync.OnceValues(func() (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &authority{key, leafKey, pkix.Name{CommonName: "Cellar proxy " + rand.Text()}}, errors.Join(err, leafErr)
})

func (a *authority) certificate() (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject: a.name, NotBefore: time.Now().Add(-clockMargin), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	raw, err := x509.CreateCertificate(rand.Reader, template, template, &a.key.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(raw)
}

// Trust returns, as PEM, the authority that a sandbox with secrets must trust. It holds for about a week.
// It changes only twice a day, so that a process that keeps reconnecting does not crowd the others out of a guest's list.
func Trust() (string, error) {
	issued.Lock()
	defer issued.Unlock()
	if time.Now().Before(issued.until) {
		return issued.text, nil
	}
	a, err := theAuthority()
	if err != nil {
		return "", err
	}
	certificate, err := a.certificate()
	if err != nil {
		return "", err
	}
	issued.text = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	issued.until = time.Now().Add(RenewTrustEvery / 2).Round(0) // by the wall clock, which goes on while a machine sleeps
	return issued.text, nil
}

// issued is the last result of Trust.
var issued struct {
	sync.Mutex
	text  string
	until time.Time
}

// certify returns a certificate for one connection to a host.
func certify(target endpoint) (*tls.Certificate, error) {
	a, err := theAuthority()
	if err != nil {
		return nil, err
	}
	issuer, err := a.certificate()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Cellar"}}, NotBefore: time.Now().Add(-clockMargin), NotAfter: time.Now().Add(leafLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	if target.isAddress() {
		template.IPAddresses = []net.IP{net.ParseIP(target.host)}
	} else {
		template.DNSNames = []string{target.host}
	}
	raw, err := x509.CreateCertificate(rand.Reader, template, issuer, &a.leafKey.PublicKey, a.key)
	return &tls.Certificate{Certificate: [][]byte{raw}, PrivateKey: a.leafKey}, err
}
