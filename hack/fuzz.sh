#!/usr/bin/env bash
# Runs every fuzz target for the given -fuzztime, under the race detector.
#
# "go test -fuzz" would compile every dependency again, with coverage counters.
# Only our own packages get them here, and the rest is what the tests have built.
set -euo pipefail
cd "$(dirname "$0")/.."

go=${GO:-go}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
corpus=$("$go" env GOCACHE)/fuzz/ovnlb

mapfile -t packages < <(grep -rlE --include='*_test.go' '^func Fuzz' ./pkg | xargs dirname | sort -u)
"$go" test -c -race -vet=off -gcflags='./pkg/...=-d=libfuzzer' -o "$work/" "${packages[@]}"
for package in "${packages[@]}"; do
	binary=$work/${package##*/}.test
	for target in $("$binary" -test.list='^Fuzz' | grep '^Fuzz'); do
		echo "$target"
		(cd "$package" && "$binary" -test.run='^$' -test.fuzz="^$target\$" -test.fuzztime="$1" -test.fuzzcachedir="$corpus")
	done
done
