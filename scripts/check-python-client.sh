#!/usr/bin/env bash
# Generates a Python client from the OpenAPI document, and fails on any warning. It then checks the
# types of examples/python, and tests that example and the client against a server on loopback.
#
# usage: scripts/check-python-client.sh
# STREAMBOOK names a binary to use instead of building it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
example=$root/examples/python
tests=$root/scripts/python_client

# uv installs the packages sooner than pip.
venv=$cache/python-client
if [[ ! -x $venv/bin/uv ]]; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check uv==0.14.0
fi
"$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --requirement "$tests/requirements.txt"

if [[ -z ${STREAMBOOK:-} ]]; then
  STREAMBOOK=$("$root/x" cargo build --quiet --manifest-path "$root/Cargo.toml" \
    --workspace --bin streambook --message-format json | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
STREAMBOOK=$(realpath "$STREAMBOOK")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset STREAMBOOK_URL STREAMBOOK_TOKEN
export STREAMBOOK NO_PROXY=127.0.0.1 PATH=$venv/bin:$PATH PYTHONPATH=$scratch:$example:$tests

python "$tests/server.py" >openapi.json
openapi-python-client generate --path openapi.json --config "$example/generator.yaml" \
  --meta none --output-path streambook_client --fail-on-warning
mypy --strict --follow-imports silent --cache-dir "$venv/cache" "$example"/*.py "$tests/server.py" &
mypy=$!
status=0
timeout 300 python -m unittest discover --start-directory "$tests" || status=$?
wait "$mypy"
exit "$status"
