#!/usr/bin/env bash
# Tests the browser in headless Chromium, against a real server. On Debian it installs what is
# missing.
#
# usage: scripts/check-page.sh [ARGUMENTS OF node --test]
# STREAMBOOK names a binary to use instead of building one, CHROMIUM a browser, and SCREENSHOTS a
# directory to save pictures in.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CHROMIUM=${CHROMIUM:-chromium}

missing=()
command -v "$CHROMIUM" >/dev/null || missing+=(chromium fonts-dejavu-core)
command -v npm >/dev/null || missing+=(nodejs npm)
if ((${#missing[@]})); then
  command -v apt-get >/dev/null || { echo "install these first: ${missing[*]}" >&2; exit 1; }
  sudo=()
  ((EUID == 0)) || sudo=(sudo)
  echo "installing ${missing[*]} with apt-get" >&2
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi
CHROMIUM=$(command -v "$CHROMIUM")

if [[ -z ${STREAMBOOK:-} ]]; then
  # For the whole workspace, so that what the tests have compiled is used again.
  STREAMBOOK=$("$root/x" cargo build --manifest-path "$root/Cargo.toml" --workspace --bin streambook \
    --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
STREAMBOOK=$(realpath "$STREAMBOOK")
export STREAMBOOK

npm ci --prefix "$root/scripts/page" --ignore-scripts --no-audit --no-fund --silent
exec node --test "$@" "$root"/scripts/page/*.test.js
