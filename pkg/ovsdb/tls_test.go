package ovsdb

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// newSecret writes a certificate without SANs that is its own CA. The lab's
// would do, but importing it makes the fuzzer instrument all of client-go.
func newSecret(t *testing.T, dir string) tls.ConnectionState {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "ovn"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	der, createErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	certificate, parseErr := x509.ParseCertificate(der)
	key, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	write := func(name, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	err := errors.Join(keyErr, createErr, parseErr, marshalErr,
		write("cacert", "CERTIFICATE", der), write("cert", "CERTIFICATE", der), write("key", "PRIVATE KEY", key))
	if err != nil {
		t.Fatal(err)
	}
	return tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}
}

func TestLoadTLS(t *testing.T) {
	dir := t.TempDir()
	if _, err := LoadTLS(dir); !says(err, "client certificate") {
		t.Errorf("an empty directory gives %v", err)
	}
	// Both authorities have the same name.
	old, current := newSecret(t, dir), newSecret(t, dir)
	config, err := LoadTLS(dir)
	if err != nil {
		t.Fatal(err)
	}
	if err := config.VerifyConnection(current); err != nil {
		t.Errorf("a certificate without SANs is refused: %v", err)
	}
	if err := config.VerifyConnection(old); !says(err, "not from the CA") {
		t.Errorf("a certificate of another CA gives %v", err)
	}
	if err := config.VerifyConnection(tls.ConnectionState{}); !says(err, "no certificate") {
		t.Errorf("no certificate gives %v", err)
	}
	if err := os.WriteFile(filepath.Join(dir, "cacert"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadTLS(dir); !says(err, "holds no certificate") {
		t.Errorf("an empty CA gives %v", err)
	}
}
