#!/usr/bin/env bash
# Builds the image as an OCI layout, with no container engine and no base image.
#
#   hack/image.sh VERSION DIRECTORY [REFERENCE]    with a reference, also push it there
#
#   ARCHES      default: amd64 arm64
#   PROGRAMS    a directory with the two programs, to take in place of building them
set -euo pipefail
cd "$(dirname "$0")/.."

readonly version=$1 out=$2 reference=${3:-} go=${GO:-go}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
# The commit's time, and not the clock's, makes two builds of a commit equal.
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

layer() { tar -C "$1" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX --mtime="@$2" -cf "$3" .; }

platforms=()
for arch in ${ARCHES:-amd64 arm64}; do
	debian=$(ARCH=$arch hack/setup.sh image)
	ours=$stage/$arch
	install -D -m 644 LICENSE "$ours/usr/share/doc/ovnlb/LICENSE"
	if [[ -n ${PROGRAMS:-} ]]; then
		install -D -t "$ours/usr/local/bin" "$PROGRAMS"/ovnlb-{controller,daemon}
	else
		CGO_ENABLED=0 GOOS=linux GOARCH=$arch "$go" build -trimpath -buildvcs=false \
			-ldflags "-s -w -X github.com/ovnlb/ovnlb/pkg/program/serve.version=$version" -o "$ours/usr/local/bin/" ./cmd/ovnlb-{controller,daemon}
	fi
	# Debian's layer has no date of ours, so nodes that have it need not pull it again.
	layer "$debian" 0 "$stage/$arch-debian.tar"
	layer "$ours" "$epoch" "$stage/$arch-ovnlb.tar"
	platforms+=("$arch=$stage/$arch-debian.tar,$stage/$arch-ovnlb.tar")
done
"$go" run ./hack/image -version "$version" -created "$epoch" -out "$out" -push "$reference" "${platforms[@]}"
