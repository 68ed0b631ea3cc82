#!/usr/bin/env bash
# Checks the systemd unit's settings, and how much its sandbox leaves exposed.
set -euo pipefail
unit=${1:?Usage: verify_unit.sh UNIT KILND}
kilnd=$(realpath "$2")
if ! command -v systemd-analyze >/dev/null; then
    echo "SKIP: the systemd unit: systemd-analyze is not installed"
    exit 77
fi
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

# The program must exist, so the copy names the one that was built.
ln -s "$kilnd" "$folder/kilnd"
sed "s|^ExecStart=kilnd |ExecStart=$folder/kilnd |" "$unit" >"$folder/kilnd.service"
# Without this option, a misspelt key is only a warning.
systemd-analyze verify --recursive-errors=no "$folder/kilnd.service"
systemd-analyze security --offline=true --threshold=30 --no-pager "$folder/kilnd.service" | tail -n 1
