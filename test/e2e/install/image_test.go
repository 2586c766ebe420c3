package install_test

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// unpackImage does what a container runtime does with the layout that `make build-test-image` wrote.
func unpackImage() lab.Image {
	GinkgoHelper()
	dir, err := lab.Binary("image")
	Expect(err).NotTo(HaveOccurred(), "run `make build-test-image`")
	index := Must(layout.ImageIndexFromPath(dir))
	image := Must(index.Image(Must(index.IndexManifest()).Manifests[0].Digest))
	root := filepath.Join(l.Dir, "image")
	Do(os.Mkdir(root, 0o755))
	for _, layer := range Must(image.Manifest()).Layers {
		blob := filepath.Join(dir, "blobs", layer.Digest.Algorithm, layer.Digest.Hex)
		out, err := exec.Command("tar", "--extract", "--gzip", "--file", blob, "--directory", root).CombinedOutput()
		Expect(err).NotTo(HaveOccurred(), "%s", out)
	}
	config := Must(image.ConfigFile()).Config
	Expect(config.Env).To(ConsistOf(HavePrefix("PATH=")))
	return lab.Image{Root: root, Path: config.Env[0], User: config.User}
}
