package egress

import (
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheAuthorityIsTrustedForAWeekUnlessItIsRenewed(t *testing.T) {
	forget := func() { issued.until = time.Time{} } // the clock below is not the real one
	forget()
	defer forget()
	synctest.Test(t, func(t *testing.T) {
		vouches := func(authority string) bool {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM([]byte(authority))
			made, err := certify(endpoint{host: "api.test"})
			if err != nil {
				t.Fatal(err)
			}
			leaf, _ := x509.ParseCertificate(made.Certificate[0])
			_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "api.test"})
			return err == nil
		}
		first, _ := Trust()
		if time.Sleep(6 * RenewTrustEvery); !vouches(first) {
			t.Error("it does not hold after six days")
		}
		renewed, _ := Trust()
		if time.Sleep(2 * RenewTrustEvery); vouches(first) || !vouches(renewed) {
			t.Errorf("after eight days it holds: %t, and its renewal: %t", vouches(first), vouches(renewed))
		}
	})
}
