// Command image makes an OCI image for several architectures out of tar files. hack/image.sh runs it.
//
//	image -version V -out DIR [-push REFERENCE] ARCH=LAYER,LAYER...
package main

import (
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type release struct {
	version string
	created time.Time
}

func main() {
	log.SetFlags(0)
	version := flag.String("version", "", "the version, for the image's label")
	created := flag.Int64("created", 0, "the image's date, in seconds since 1970")
	out := flag.String("out", "", "the directory for the OCI layout")
	reference := flag.String("push", "", "where to push it, with the credentials of docker login")
	flag.Parse()
	index, err := release{*version, time.Unix(*created, 0).UTC()}.index(flag.Args())
	if err != nil {
		log.Fatalf("image: %v", err)
	}
	if _, err := layout.Write(*out, index); err != nil {
		log.Fatalf("image: write %s: %v", *out, err)
	}
	if *reference == "" {
		return
	}
	if err := push(index, *reference); err != nil {
		log.Fatalf("image: push %s: %v", *reference, err)
	}
}

// index takes one ARCH=LAYER,LAYER... for each architecture.
func (r release) index(platforms []string) (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, platform := range platforms {
		arch, layers, _ := strings.Cut(platform, "=")
		image, err := r.image(arch, strings.Split(layers, ","))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", arch, err)
		}
		descriptor := v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: descriptor})
	}
	return index, nil
}

// image has the same user, path and command as the Dockerfile's.
func (r release) image(arch string, layers []string) (v1.Image, error) {
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(blank, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: r.created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: "65534:65534", Env: []string{"PATH=/usr/local/bin:/usr/bin"}, Cmd: []string{"ovnlb-controller"},
			Labels: map[string]string{"org.opencontainers.image.version": r.version, "org.opencontainers.image.title": "ovnlb"},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, file := range layers {
		layer, err := tarball.LayerFromFile(file, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
		image, err = mutate.AppendLayers(image, layer)
		if err != nil {
			return nil, err
		}
	}
	return image, nil
}

func push(index v1.ImageIndex, reference string) error {
	to, err := name.ParseReference(reference, name.StrictValidation)
	if err != nil {
		return err
	}
	return remote.WriteIndex(to, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
