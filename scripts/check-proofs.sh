#!/usr/bin/env bash
# Checks the Merkle tree against the known answers of RFC 6962, and has Go's sumdb packages accept real
# heads and proofs and refuse altered ones. On Debian it installs Go if that is missing.
#
# The known answers are not part of the project, so they are skipped if the default folder is missing.
# One that STREAMBOOK_PROOF_VECTORS names must exist. STREAMBOOK names the binary.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
STREAMBOOK=$(realpath "${STREAMBOOK:?name the streambook binary}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

vectors=${STREAMBOOK_PROOF_VECTORS:-$root/../shared/proof-vectors}
if [[ -d $vectors || -n ${STREAMBOOK_PROOF_VECTORS:-} ]]; then
  STREAMBOOK_PROOF_VECTORS=$(realpath -e "$vectors") "$root/x" test --test proofs -- --ignored |
    tee "$scratch/results"
  grep -q '^test .*vectors.* ok$' "$scratch/results"
else
  echo "SKIPPED: no known answer was checked, as there is no folder $vectors"
fi

export GOPATH=/usr/share/gocode GO111MODULE=off GOPROXY=off GOFLAGS='' CGO_ENABLED=0 GOCACHE=$cache/go
if ! have go || [[ ! -d $GOPATH/src/golang.org/x/mod/sumdb ]]; then
  have apt-get || { say "install Go and golang.org/x/mod under $GOPATH first"; exit 1; }
  sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" apt-get install -y -qq --no-install-recommends golang-go golang-golang-x-mod-dev >/dev/null
fi
cd "$scratch"
source=$root/scripts/proofs/main.go
gofmt "$source" | diff "$source" -
go vet "$source"
go build -o go-check "$source"

unset STREAMBOOK_URL STREAMBOOK_TOKEN
export STREAMBOOK_DIR=store
streambook() { "$STREAMBOOK" "$@" >/dev/null; }
accepted=0 refused=0

# Go must refuse the arguments that follow, and so must `verify` unless the file is a head.
refuse() {
  local kind=$1 key=$2 file=$3 old=${4:-} status=0
  ./go-check "$@" 2>/dev/null || status=$?
  if ((status != 1)) || { [[ $kind != head ]] &&
    streambook verify --proof "$file" ${old:+--since "$old"} --verifier-key "$key" 2>/dev/null; }; then
    cat "$file"
    echo "FAILED: this $kind was not refused" >&2
    exit 1
  fi
  ((++refused))
}

# Go must accept a file, and refuse it with another key or with any one line changed or removed.
check() {
  local kind=$1 file=$2 line
  shift 2
  ./go-check "$kind" "$key" "$file" "$@"
  ((++accepted))
  refuse "$kind" "$other_key" "$file" "$@"
  while IFS=: read -r line _; do
    # The last characters of Base64 may have unused bits, so a long line changes before them.
    sed -E "$line"'{s/1(.{8})$/2\1/;t;s/.(.{8})$/1\1/;t;s/$/1/}' "$file" >altered
    refuse "$kind" "$key" altered "$@"
    sed "${line}d" "$file" >altered
    refuse "$kind" "$key" altered "$@"
  done < <(grep -n . "$file")
}

# Streambook also signs with a key that Go has made.
key=$("$STREAMBOOK" log keygen ours.key --name example.com/catalog | cut -d'"' -f4)
other_key=$(./go-check keygen example.com/catalog theirs.key)
streambook init
# These sizes lie on both sides of a height that the store keeps in a file of its own.
sizes=(1 2 7 256 257 600)
size=0
for next in "${sizes[@]}"; do
  seq $((size + 1)) "$next" | sed 's/.*/{"op":"create_namespace","name":"n&"}/' | streambook batch -
  size=$next
  streambook log sign "head-$size" --key ours.key
  check head "head-$size"
  for index in $(printf '%s\n' 1 $(((size + 1) / 2)) "$size" | uniq); do
    streambook log prove "$index" entry --signed-head "head-$size"
    check entry entry
  done
done
for old in "${sizes[@]}"; do
  streambook log prove --since "head-$old" consistency --signed-head "head-$size"
  check consistency consistency "head-$old"
done
streambook log sign theirs.head --key theirs.key
./go-check head "$other_key" theirs.head
echo "ok: Go accepted $accepted heads and proofs, and refused $refused altered ones"
