#!/usr/bin/env bash
# Writes the archive of a release, and prints its path. It is laid out like /usr/local.
#
# usage: ./x dist [BINARY [DIRECTORY]]
# By default it packs a release build, and writes to target/dist.
set -euo pipefail
binary=${1:+$(realpath -e "$1")}
directory=${2:+$(realpath -e "$2")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
directory=${directory:-$PWD/target/dist}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
umask 022

if [[ -z $binary ]]; then
  binary=$(cargo build --locked --release --package streambook-cli --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
version=$("$binary" --version)
name=streambook-${version##* }-$(rustc --print host-tuple)
top=$scratch/$name
share=$top/share

install -D "$binary" "$top/bin/streambook"
"$binary" man --into "$share/man/man1" >/dev/null
mkdir -p "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
"$binary" completions bash >"$share/bash-completion/completions/streambook"
"$binary" completions zsh >"$share/zsh/site-functions/_streambook"
"$binary" completions fish >"$share/fish/vendor_completions.d/streambook.fish"

install -D -m 644 -t "$share/doc/streambook" README.md LICENSE-*
cp -R --no-preserve=mode docs "$share/doc/streambook"
scripts/third-party-licences.py >"$share/doc/streambook/LICENSE-THIRD-PARTY"

install -D -m 644 -t "$top/lib/systemd/system" deploy/systemd/*.service
install -D -m 644 -t "$top/lib/sysusers.d" deploy/systemd/*.conf
install -D -m 644 -t "$share/streambook" deploy/streambook.toml
install -D -m 644 -t "$share/streambook/prometheus" deploy/prometheus/*
rm "$share"/streambook/prometheus/*.test.yml

# No directory is listed, so that unpacking changes neither owner nor mode of one that exists.
mkdir -p "$directory"
(cd "$scratch" && find "$name" -type f | sort |
  tar --create --gzip --owner=0 --group=0 --numeric-owner --files-from - --file archive)
mv "$scratch/archive" "$directory/$name.tar.gz"
echo "$directory/$name.tar.gz"
