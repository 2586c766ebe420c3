package main

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	. "github.com/onsi/gomega"
)

func TestEachArchitectureCanBePulledAfterAPush(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	// Two blocks of zeros are an empty archive.
	layer := filepath.Join(t.TempDir(), "layer.tar")
	g.Expect(os.WriteFile(layer, make([]byte, 1024), 0o600)).To(Succeed())
	index, err := release{version: "v1.2.3"}.index([]string{"amd64=" + layer, "arm64=" + layer})
	g.Expect(err).NotTo(HaveOccurred())

	reference := server.Listener.Addr().String() + "/ovnlb:v1.2.3"
	g.Expect(push(index, reference)).To(Succeed())

	from, err := name.ParseReference(reference)
	g.Expect(err).NotTo(HaveOccurred())
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(from, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(validate.Image(image)).To(Succeed())
		g.Expect(image.ConfigFile()).To(And(HaveField("Architecture", arch), HaveField("Config.User", "65534:65534")))
	}
}
