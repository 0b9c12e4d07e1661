#!/usr/bin/env bash
# Runs the tests of offloading against SeaweedFS, a real S3 server, which it installs and starts on
# loopback.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
version=4.18

prefix=$cache/seaweedfs-$version
PATH=$PATH:$prefix/bin
if ! have weed && ! conda_install "$prefix" "seaweedfs=$version"; then
  say "install SeaweedFS first"
  exit 1
fi

scratch=$(mktemp -d)
server=
trap '[[ -z $server ]] || { kill -KILL "$server"; wait "$server" || true; } 2>/dev/null; rm -rf "$scratch"' EXIT

# It also takes each port plus 10,000, so all of them stay below those that Linux hands out.
master=$((12000 + RANDOM % 2000 * 4))
s3=$((master + 3))
export AWS_ENDPOINT=http://127.0.0.1:$s3 AWS_ALLOW_HTTP=true AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=dummy-access-key AWS_SECRET_ACCESS_KEY=dummy-secret-key
export STREAMBOOK_TEST_BUCKET=s3://streambook NO_PROXY=127.0.0.1
unset AWS_SESSION_TOKEN AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3

weed server -dir="$scratch" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
  -master.port="$master" -volume.port=$((master + 1)) -filer.port=$((master + 2)) \
  -master.volumeSizeLimitMB=64 -volume.max=16 -s3 -s3.port="$s3" -s3.port.iceberg=0 \
  >"$scratch/log" 2>&1 &
server=$!

# An older curl does not send the payload's header by itself.
put() {
  curl --silent --fail --max-time 10 --output /dev/null --request PUT \
    --aws-sigv4 "aws:amz:$AWS_REGION:s3" --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
    --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$AWS_ENDPOINT/$1" "${@:2}"
}
# The first object waits for a volume, which comes up after the port does.
SECONDS=0
until put streambook || true; put streambook/ready --data ready; do
  if ((SECONDS > 120)) || ! kill -0 "$server"; then
    tail -n 30 "$scratch/log" >&2
    exit 1
  fi
  sleep 0.5
done

tests=(a_store_is_offloaded a_server_offloads a_backup_is_rolled_forward_to a_cluster_outlives)
"$root/x" test --test offload --test cluster -- "${tests[@]}" | tee "$scratch/results"
# A filter that matches no test would pass.
(($(grep -c '^test .* ok$' "$scratch/results") == ${#tests[@]}))
