package ovsrpc

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"

	"github.com/ovnlb/ovnlb/test/lab"
)

func newSecret(t *testing.T, dir string) tls.ConnectionState {
	t.Helper()
	authority, err := lab.NewAuthority("ovn-ca")
	if err == nil {
		err = authority.WriteSecret(dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "cert"), filepath.Join(dir, "key"))
	if err != nil {
		t.Fatal(err)
	}
	var state tls.ConnectionState
	state.PeerCertificates = append(state.PeerCertificates, pair.Leaf)
	return state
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
