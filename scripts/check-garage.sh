#!/usr/bin/env bash
# Checks that `serve --data` refuses Garage, a real S3 server that ignores conditional writes, which it
# installs and starts on loopback. STREAMBOOK names the binary.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
version=2.2.0

prefix=$cache/garage-$version
if ! conda_install "$prefix" "garage=$version"; then
  say "install micromamba first"
  exit 1
fi
PATH=$prefix/bin:$PATH

scratch=$(mktemp -d)
server=
trap '[[ -z $server ]] || { kill -KILL "$server"; wait "$server" || true; } 2>/dev/null; rm -rf "$scratch"' EXIT

# The ports stay below those that Linux hands out, and apart from those of SeaweedFS.
rpc=$((10000 + RANDOM % 500 * 4))
s3=$((rpc + 1))
zeros=000000000000000000000000
export GARAGE_CONFIG_FILE=$scratch/garage.toml
export AWS_ENDPOINT=http://127.0.0.1:$s3 AWS_ALLOW_HTTP=true AWS_REGION=garage NO_PROXY=127.0.0.1
export AWS_ACCESS_KEY_ID=GK$zeros AWS_SECRET_ACCESS_KEY=$zeros${zeros}0000000000000000
unset AWS_SESSION_TOKEN AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3
cat >"$GARAGE_CONFIG_FILE" <<TOML
metadata_dir = "$scratch/meta"
data_dir = "$scratch/data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:$rpc"
rpc_public_addr = "127.0.0.1:$rpc"
rpc_secret = "$AWS_SECRET_ACCESS_KEY"

[s3_api]
s3_region = "$AWS_REGION"
api_bind_addr = "127.0.0.1:$s3"
TOML
garage server >"$scratch/log" 2>&1 &
server=$!

SECONDS=0
until garage status >/dev/null 2>&1; do
  if ((SECONDS > 60)) || ! kill -0 "$server"; then
    tail -n 30 "$scratch/log" >&2
    exit 1
  fi
  sleep 0.2
done
node=$(garage node id --quiet)
export RUST_LOG=warn
{
  garage layout assign --zone here --capacity 1G "${node%@*}"
  garage layout apply --version 1
  garage key import --yes "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY"
  garage bucket create streambook
  garage bucket allow --read --write streambook --key "$AWS_ACCESS_KEY_ID"
} >/dev/null

# refused NAME [FLAG...] expects `serve` to exit by itself, to name the cause, and to make no store.
refused() {
  local status=0
  STREAMBOOK_CLUSTER_SECRET=only-for-this-check timeout 120 "$STREAMBOOK" --dir "$scratch/$1" serve \
    --listen "127.0.0.1:$((rpc + 2))" --data s3://streambook/logs "${@:2}" 2>"$scratch/refusal" || status=$?
  cat "$scratch/refusal"
  grep --quiet 'ignores conditional writes' "$scratch/refusal"
  ((status == 1))
  [[ ! -e $scratch/$1/store.json ]]
}
refused single
refused member --node-id 2 --peers "1=127.0.0.1:$((rpc + 3)),2=127.0.0.1:$((rpc + 2))"

# History needs no conditional write, so the same bucket can take that.
"$STREAMBOOK" --dir "$scratch/store" init
"$STREAMBOOK" --dir "$scratch/store" namespace create web
"$STREAMBOOK" --dir "$scratch/store" log offload s3://streambook/history
