#!/usr/bin/env bash
# Runs a command beside SeaweedFS, a real S3 server, which it installs and starts on loopback. The
# command gets the AWS_ variables, a bucket in STREAMBOOK_TEST_BUCKET, and the address of the server's
# metrics in STREAMBOOK_TEST_METRICS.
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
master=$((12000 + RANDOM % 1600 * 5))
s3=$((master + 3))
metrics=$((master + 4))
export STREAMBOOK_TEST_METRICS=127.0.0.1:$metrics
export AWS_ENDPOINT=http://127.0.0.1:$s3 AWS_ALLOW_HTTP=true AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=dummy-access-key AWS_SECRET_ACCESS_KEY=dummy-secret-key
export STREAMBOOK_TEST_BUCKET=s3://streambook NO_PROXY=127.0.0.1
unset AWS_SESSION_TOKEN AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3

weed server -dir="$scratch" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
  -master.port="$master" -volume.port=$((master + 1)) -filer.port=$((master + 2)) \
  -metricsPort="$metrics" -metricsIp=127.0.0.1 \
  -master.volumeSizeLimitMB=1024 -volume.max=64 -s3 -s3.port="$s3" -s3.port.iceberg=0 \
  >"$scratch/log" 2>&1 &
server=$!

# An older curl does not send the payload's header by itself.
put() {
  curl --silent --fail --max-time 10 --output /dev/null --request PUT \
    --aws-sigv4 "aws:amz:$AWS_REGION:s3" --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
    --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$AWS_ENDPOINT/$1" "${@:2}"
}
# The first object waits for a volume, which comes up after the port does, and the second can take 20 s.
SECONDS=0
until put streambook || true; put streambook/first --data ready && put streambook/second --data ready; do
  if ((SECONDS > 120)) || ! kill -0 "$server"; then
    tail -n 30 "$scratch/log" >&2
    exit 1
  fi
  sleep 0.5
done

"$@"
