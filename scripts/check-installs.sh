#!/usr/bin/env bash
# Installs the command in each way that is named, checks that it loads only the system's libraries,
# and runs its demo: as the user nobody, if this is root.
#
# usage: scripts/check-installs.sh [archive] [checkout] [git] [packages]
#
# If STREAMBOOK names a binary, the archive holds that one. `git` installs the last commit.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
binary=${STREAMBOOK:+$(realpath -e "$STREAMBOOK")}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$root"

install_archive() {
  local archive file
  archive=$(./x dist "$binary" "$scratch")
  tar --extract --file "$archive" --strip-components 1 --directory "$1"
  for file in lib/systemd/system/streambook.service share/man/man1/streambook-serve.1 \
    share/bash-completion/completions/streambook share/doc/streambook/LICENSE-MIT; do
    [[ -s $1/$file ]] || { echo "the archive lacks $file" >&2; exit 1; }
  done
  grep -q 'librocksdb-sys .*LICENSE.Apache' "$1/share/doc/streambook/LICENSE-THIRD-PARTY"
}

install_checkout() {
  ./x cargo install --locked --root "$1" --path crates/streambook-cli
}

# These two compile the crates anew and differ only in which files they get, so they do not optimise.
install_git() {
  ./x cargo install --locked --debug --root "$1" --git "file://$root" streambook-cli
}

install_packages() {
  local registry=$scratch/registry package checksum
  ./x cargo vendor --locked --quiet --respect-source-config --versioned-dirs "$registry" >/dev/null
  ./x cargo package --locked --workspace --exclude streambook-bench --no-verify --target-dir "$scratch"
  for package in "$scratch"/package/*.crate; do
    tar --extract --file "$package" --directory "$registry"
    read -r checksum _ < <(sha256sum "$package")
    echo "{\"package\":\"$checksum\",\"files\":{}}" >"$registry/$(basename "$package" .crate)/.cargo-checksum.json"
  done
  ./x cargo install --locked --debug --root "$1" streambook-cli \
    --config 'source.crates-io.replace-with="packages"' --config "source.packages.directory=\"$registry\""
}

check() {
  local command=$1/bin/streambook user=()
  readelf --dynamic "$command" | grep -E 'NEEDED|RPATH|RUNPATH' >"$1/libraries"
  if grep -vE '\[(lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)|ld-linux[^.]*)\.so' "$1/libraries"; then
    echo "$command needs more than the system's libraries" >&2
    exit 1
  fi
  ((EUID != 0)) || user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  mkdir -m 777 "$1/home"
  (cd "$1/home" && "${user[@]}" env -i "$command" demo) >"$1/tour"
  grep -q anchor_mismatch "$1/tour"
}

(($#)) || set -- archive checkout git packages
for way in "$@"; do
  mkdir -m 755 "$scratch/$way"
  "install_$way" "$scratch/$way"
  check "$scratch/$way"
  echo "ok: $way"
done
