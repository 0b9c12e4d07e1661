#!/usr/bin/env bash
# Checks the dependencies against deny.toml, and installs cargo-deny if it is missing. Advisories
# are left out: they need a database from the network, and would fail a commit that passed before.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
version=0.19.0

prefix=$cache/cargo-deny-$version
PATH=$PATH:$prefix/bin
if ! have cargo-deny && ! conda_install "$prefix" "cargo-deny=$version"; then
  say "compiling cargo-deny $version into $prefix"
  cargo install --locked --root "$prefix" "cargo-deny@$version"
fi
exec cargo deny --manifest-path "$root/Cargo.toml" --locked check licenses bans sources
