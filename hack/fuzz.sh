#!/usr/bin/env bash
# Runs every fuzz target for the given time. go test takes only one at once.
set -euo pipefail
cd "$(dirname "$0")/.."

grep -roE --include='*_test.go' '^func Fuzz\w+' pkg | sort | while IFS=: read -r file declaration; do
	target=${declaration#func }
	echo "$target"
	"${GO:-go}" test -vet=off -run='^$' -fuzz="^$target\$" -fuzztime="${1:-2s}" "./${file%/*}"
done
