#!/usr/bin/env bash
# Has schemathesis look for a 5xx, or an answer that departs from the OpenAPI document, in a server
# that it starts on loopback.
#
# usage: scripts/check-openapi.sh [SCHEMATHESIS OPTIONS]
# STREAMBOOK and SCHEMATHESIS name binaries to use instead of building and installing them.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
version=4.32.5
venv=${STREAMBOOK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streambook}/schemathesis-$version
schemathesis=$(realpath -m "${SCHEMATHESIS:-$venv/bin/schemathesis}")
if [[ -z ${SCHEMATHESIS:-} && ! -x $schemathesis ]]; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet "schemathesis==$version"
fi

streambook=${STREAMBOOK:+$(realpath "$STREAMBOOK")}
if [[ -z $streambook ]]; then
  streambook=$("$root/x" cargo build --quiet --manifest-path "$root/Cargo.toml" \
    --workspace --bin streambook --message-format json | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi

scratch=$(mktemp -d)
server=
trap '[[ -z $server ]] || { kill "$server" && wait "$server"; } || true; rm -rf "$scratch"' EXIT
unset STREAMBOOK_URL STREAMBOOK_TOKEN
export STREAMBOOK_DIR=$scratch/store

# So that there is a record of each kind to answer with.
{
  "$streambook" demo
  "$streambook" namespace set-properties web password=example
  "$streambook" stream create web/views --partitions 2
  "$streambook" stream append web/views first
  "$streambook" policy set --default --catalog lake
  "$streambook" watch --consumer mirror
} >/dev/null 2>&1

mkfifo "$scratch/ready"
"$streambook" serve --listen 127.0.0.1:0 >"$scratch/ready" 2>"$scratch/log" &
server=$!
read -r _ _ url <"$scratch/ready"

export NO_PROXY=127.0.0.1
cd "$scratch"
# A made-up index, token or cursor is refused before the route's own work starts. So one pass goes
# without those parameters, and its answers are mostly successes, whose schemas are then checked.
python3 - "$url/openapi.json" >plain.json <<'PYTHON'
import json, sys, urllib.request
made_up = {"at_index", "at_time", "min_index", "page_token", "after", "If-Match", "If-None-Match", "Last-Event-ID"}
document = json.load(urllib.request.urlopen(sys.argv[1]))
for path in document["paths"].values():
    for operation in path.values():
        operation["parameters"] = [it for it in operation["parameters"] if it["name"] not in made_up]
print(json.dumps(document))
PYTHON

# A tail has no end to wait for, and the first token would lock out every later request.
run() {
  "$schemathesis" --config-file "$root/scripts/schemathesis.toml" run --url "$url" \
    --exclude-operation-id Tail --exclude-operation-id CreateToken "$@" || { tail -n 20 log >&2; return 1; }
}
# Drops come last, since a stream never comes back.
run plain.json --mode positive --include-method GET "$@"
run plain.json --mode positive --exclude-method GET --exclude-method DELETE "$@"
run plain.json --mode positive --include-method DELETE "$@"
run "$url/openapi.json" "$@"
"$streambook" verify
