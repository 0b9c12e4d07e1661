#!/usr/bin/env bash
# Checks `observe` against real market files, whose values were computed separately, and that
# `presence` shows the same again once the derived state is deleted.
#
# usage: scripts/check-market-data.sh [FOLDER]
# The files are not part of the project, so the check is skipped if the default folder is missing.
# One that FOLDER or STREAMBOOK_MARKET_DATA names must exist.
# STREAMBOOK names a binary to use instead of building one.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
default=$root/../shared/market-data
data=${1-${STREAMBOOK_MARKET_DATA-$default}}
if [[ ! -d $data ]]; then
  if [[ -n ${1+named}${STREAMBOOK_MARKET_DATA+named} ]]; then
    echo "FAILED: there is no folder '$data'" >&2
    exit 2
  fi
  echo "SKIPPED: no market data was checked, as there is no folder $data"
  exit 0
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

streambook() {
  local run=("$root/x" cargo run --quiet --manifest-path "$root/Cargo.toml" --package streambook-cli --)
  [[ -z ${STREAMBOOK:-} ]] || run=("$STREAMBOOK")
  "${run[@]}" --dir "$scratch/store" "$@"
}

# The values that the folder's README lists for a file.
listed() {
  awk -F' *[|] *' -v name="\`$1\`" '$2 == name { print $4, $5, $6, $7 }' "$data/README.md"
}

# The same values in the JSON on standard input.
measured() {
  local line field values=()
  line=$(cat)
  for field in row_count first_seen_ms last_seen_ms measured_cadence_ms; do
    [[ $line =~ \"$field\":([0-9]+) ]] && values+=("${BASH_REMATCH[1]}")
  done
  echo "${values[*]}"
}

failed=0
compare() {
  local step=$1 file=$2 actual=$3 expected
  expected=$(listed "$file")
  if [[ -n $expected && $actual == "$expected" ]]; then
    echo "ok: $step $file"
  else
    echo "FAILED: $step $file gave '$actual', not '$expected'" >&2
    failed=1
  fi
}

# Each file, its exchange and symbol, and the flags that it needs.
feeds='tardis-bitmex-trades.csv bitmex XBTUSD
binance-ADABTC-klines.csv binance ADABTC --exchange binance --symbol ADABTC --column time=1
binance-BTCUSDT-trades.parquet binance BTCUSDT --exchange binance --symbol BTCUSDT
btc-perp-1m.csv unknown BTC-PERP --exchange unknown --symbol BTC-PERP
kraken-BCHEUR-trades.csv kraken BCHEUR --exchange kraken --symbol BCHEUR --column time=1
bybit-XRPUSDT-book.jsonl bybit XRPUSDT --exchange bybit --column symbol=data.s'
common=(--market-type any --datatype events)

streambook init >/dev/null
while read -r file exchange symbol flags; do
  read -ra flags <<<"$flags"
  streambook declare "${common[@]}" --exchange "$exchange" --symbol "$symbol" >/dev/null
  compare observe "$file" "$(streambook --json observe "$data/$file" "${common[@]}" "${flags[@]}" | measured)"
done <<<"$feeds"

rm -r "$scratch/store/derived"
rows=$(streambook --json presence)
while read -r file _ symbol _; do
  compare presence "$file" "$(grep -F "\"symbol\":\"$symbol\"" <<<"$rows" | measured)"
done <<<"$feeds"
exit "$failed"
