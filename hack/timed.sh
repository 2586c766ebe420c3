#!/usr/bin/env bash
# Runs a command as a named step, and prints how long it took. If STEP_TIMES names a file, the line is added there too.
set -uo pipefail

name=$1
shift
"$@"
status=$?
printf 'TIME %4d s  %s, with exit status %d\n' "$SECONDS" "$name" "$status" | tee -a "${STEP_TIMES:-/dev/null}"
exit "$status"
