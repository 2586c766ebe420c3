#!/usr/bin/env bash
# Works with the previous release, which it takes from this repository's history.
#
#   hack/previous.sh build FILE   build its controller, under the race detector
#   hack/previous.sh check-api    fail if the exported API of ./pkg/... has changed in a way that breaks its users
#
# Both use the caller's GOFLAGS, so the dependencies come from the build cache.
set -euo pipefail
shopt -s inherit_errexit

readonly PREVIOUS=a01300b0b507d42f712c8f486fb251fcf0558932
readonly PACKAGES=github.com/ovnlb/ovnlb/pkg

root=$(cd "$(dirname "$0")/.." && pwd)
go=${GO:-go}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

die() { echo "previous: $*" >&2; exit 1; }

extract() {
	git -C "$root" cat-file -e "$PREVIOUS^{commit}" 2>/dev/null ||
		die "this checkout lacks commit ${PREVIOUS:0:7}, the previous release: use a full clone, or run 'git fetch --unshallow'"
	mkdir "$work/source"
	git -C "$root" archive "$PREVIOUS" go.mod go.sum cmd pkg | tar -x -C "$work/source"
}

build() {
	local target
	target=$(realpath -m "$1")
	extract
	"$go" build -C "$work/source" -race -buildvcs=false -o "$target" ./cmd/ovnlb-controller
}

# apidiff does not follow a type that has moved to another package and left an alias behind. It reports
# the type, and each use of it, as changed to something that differs only in the package's name.
without_moves() {
	sed -E "h; s#$PACKAGES/[a-z]+\.##g; /: changed from (.*) to \1\$/d; g"
}

# So the fields and methods of each such type are compared here, between its old package and its new one.
check_moves() {
	local from to names
	sed -nE "s#^- \./pkg/([a-z]+)\.(\w+): changed from \2 to $PACKAGES/([a-z]+)\.\2\$#\1 \3 \2#p" >"$work/moves"
	cut -d' ' -f1,2 "$work/moves" | sort -u | while read -r from to; do
		names=$(sed -n "s/^$from $to //p" "$work/moves" | paste -sd'|')
		(cd "$work/source" && "$apidiff" -w "$work/from.api" "./pkg/$from")
		(cd "$root" && "$apidiff" -w "$work/to.api" "./pkg/$to")
		"$apidiff" -incompatible "$work/from.api" "$work/to.api" | sed -nE "s#^- (\(\*)?($names)[).:]#- ./pkg/$from: &#p"
	done
}

check_api() {
	local apidiff changes breaks
	apidiff=$("$root/hack/setup.sh" path)/apidiff
	extract
	(cd "$work/source" && "$apidiff" -m -w "$work/previous.api" "$PACKAGES")
	(cd "$root" && "$apidiff" -m -w "$work/current.api" "$PACKAGES")
	# apidiff succeeds whatever it finds.
	changes=$("$apidiff" -m -incompatible "$work/previous.api" "$work/current.api")
	breaks=$({ echo "$changes" && check_moves <<<"$changes"; } | without_moves)
	[[ -z $breaks ]] || die "these changes break users of commit ${PREVIOUS:0:7}:"$'\n'"$breaks"
	echo "The exported API is compatible with commit ${PREVIOUS:0:7}."
}

case "${1:-} $#" in
"build 2") build "$2" ;;
"check-api 1") check_api ;;
*) die "usage: $0 build FILE | check-api" ;;
esac
