#!/usr/bin/env bash
# Checks the files in deploy/systemd with systemd's own tools. It installs and starts no unit. On
# Debian it installs those tools if they are missing.
#
# usage: scripts/check-units.sh STREAMBOOK
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
[[ $# == 1 && -x $1 ]] || { echo "usage: $0 STREAMBOOK" >&2; exit 2; }

if ! have systemd-analyze; then
  have apt-get || { say "install systemd first"; exit 1; }
  sudo=()
  ((EUID == 0)) || sudo=(sudo)
  say "installing systemd with apt-get"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" apt-get install -y -qq --no-install-recommends systemd procps
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The check fails for a program that is not installed.
ln -s "$(realpath "$1")" "$scratch/streambook"
for unit in "$root"/deploy/systemd/*.service; do
  sed "s|^ExecStart=streambook |ExecStart=$scratch/streambook |" "$unit" >"$scratch/${unit##*/}"
done
# Without this setting, a misspelt key would be only a warning.
systemd-analyze verify --man=no --recursive-errors=no "$scratch"/*.service

mkdir "$scratch/etc"
systemd-sysusers --dry-run --root "$scratch" "$root"/deploy/systemd/*.conf
echo "ok: the units and their user"
