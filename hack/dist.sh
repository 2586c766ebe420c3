#!/usr/bin/env bash
# Builds a release: an archive for each architecture, the plugin for macOS, the chart, a krew manifest, and their checksums.
#
#   hack/dist.sh VERSION DIRECTORY
#
#   HOMEPAGE    the project's page, under whose /releases/download/VERSION the archives will be; the krew manifest needs it
#   REPOSITORY  the image without its tag, for the chart and the manifests (default: ovnlb)
set -euo pipefail
cd "$(dirname "$0")/.."

readonly version=$1 out=$2
if [[ ! $version =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]]; then
	echo "dist: the version \"$version\" is not like v1.2.3 or v1.2.3-rc.1" >&2
	exit 1
fi
mkdir -p "$out"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
# The commit's time, and not the clock's, makes two builds of a commit's archives equal.
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

# build OS ARCH PACKAGES begins an archive, and sets name to its directory.
build() {
	name=ovnlb-$version-$1-$2
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 "${GO:-go}" build -trimpath -buildvcs=false \
		-ldflags "-s -w -X github.com/ovnlb/ovnlb/pkg/program/serve.version=$version" -o "$stage/$name/" "$3"
}

pack() {
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX --mtime="@$epoch" -c "$name" | gzip -n >"$out/$name.tar.gz"
	files+=("$name.tar.gz")
}

files=()
for arch in ${ARCHES:-amd64 arm64}; do
	build darwin "$arch" ./cmd/kubectl-ovnlb
	cp LICENSE "$stage/$name/"
	pack

	build linux "$arch" ./cmd/...
	cp -r README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs dist yamls "$stage/$name/"
	sed -i -E "s|image: \"ovnlb:[^\"]*|image: \"${REPOSITORY:-ovnlb}:$version|" "$stage/$name/yamls/ovnlb.yaml"
	sed -i -E "s|^version: .*|version: ${version#v}|; s|^appVersion: .*|appVersion: $version|" "$stage/$name/dist/chart/Chart.yaml"
	sed -i "s|^  repository: ovnlb$|  repository: ${REPOSITORY:-ovnlb}|" "$stage/$name/dist/chart/values.yaml"
	pack
done
"$(hack/setup.sh path)/helm" package "$stage/$name/dist/chart" --destination "$out" >/dev/null
files+=("ovnlb-${version#v}.tgz")
cd "$out"

krew_manifest() {
	cat <<-END
		apiVersion: krew.googlecontainertools.github.com/v1alpha2
		kind: Plugin
		metadata: {name: ovnlb}
		spec:
		  version: $version
		  homepage: $HOMEPAGE
		  shortDescription: Explain and migrate Kube-OVN load balancing
		  platforms:
	END
	for os in linux darwin; do
		for arch in ${ARCHES:-amd64 arm64}; do
			name=ovnlb-$version-$os-$arch
			cat <<-END
				    - selector: {matchLabels: {os: $os, arch: $arch}}
				      uri: $HOMEPAGE/releases/download/$version/$name.tar.gz
				      sha256: "$(sha256sum <"$name.tar.gz" | cut -d ' ' -f 1)"
				      files: [{from: $name/kubectl-ovnlb, to: .}, {from: $name/LICENSE, to: .}]
				      bin: kubectl-ovnlb
			END
		done
	done
}

if [[ -n ${HOMEPAGE:-} ]]; then
	krew_manifest >krew.yaml
	files+=(krew.yaml)
fi
sha256sum "${files[@]}" | tee SHA256SUMS
