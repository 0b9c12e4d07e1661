#!/usr/bin/env bash
# Has a released binary write the stores that crates/streambook-cli/tests/releases opens, and packs
# them with what that binary answered about each. It needs curl, xz and the ports 7461 to 7463.
#
# usage: write-stores.sh BINARY OUTPUT.tar.xz
set -euo pipefail
binary=$(realpath "$1") output=$(realpath -m "$2")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$scratch"' EXIT
cd "$scratch"
unset STREAMBOOK_URL STREAMBOOK_TOKEN STREAMBOOK_TOKEN_FILE
export STREAMBOOK_CLUSTER_SECRET='what only the members know'
flags=(--actor release --json --show-secrets)

run() { "$binary" "${flags[@]}" "$@"; }

retry() {
  for _ in {1..300}; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.1
  done
  "$@"
}

# stop SIGNAL PID...
stop() {
  kill "-$1" "${@:2}"
  wait "${@:2}" 2>/dev/null || [[ $1 == KILL ]]
}

# record NAME COMMAND... adds each command, and the lines that it prints, to NAME.answers.
record() {
  local command
  for command in "${@:2}"; do
    echo "\$ $command"
    # shellcheck disable=SC2086 # A command is several words.
    run $command
  done >>"$1.answers"
}

# None of these answers depends on the time at which it is asked.
record_catalog() {
  record "$1" 'tenant list' 'namespace list' 'stream list --all' 'stream list --tenant acme' \
    'stream show web/clicks' 'tombstone list' 'table-catalog list' 'policy resolve web/clicks' \
    'consumer quarantines' diagnostics 'watch all --namespace web' 'watch declarations' \
    'watch observations' 'watch presence' 'get /consumers/mirror' 'kv list' 'kv lease list'
}

record_payloads() {
  record "$1" 'stream read web/clicks --partition '{0,1,2} 'stream read orders/eu --tenant acme'
}

write_catalog() {
  local feed=(--exchange acme --market-type spot --datatype trades)
  run tenant create acme
  run stream create orders/eu --tenant acme
  run table-catalog register lake --type iceberg --connection password=example
  run policy set --default --catalog lake
  run namespace create web --property owner=growth
  run stream create web/clicks --partitions 2 --property team=web --idempotency-key first
  run stream grow web/clicks --partitions 3
  run stream create web/gone
  run stream drop web/gone --purge
  run declare "${feed[@]}" --symbol BTC-USD --stale-after 1h
  run declare "${feed[@]}" --symbol ETH-USD --stale-after 1h
  printf 'timestamp\n1700000000\n' | run observe - "${feed[@]}" --symbol BTC-USD
  run stream create wide/orders-1 --partitions 1000 --logical-name orders --exclusive-logical-name
  run kv put offsets/billing 7
  run kv acquire controller 1 --ttl 36500d
  run watch streams --consumer mirror --exec 'echo out-1 >receipt' --receipt-file receipt
  rm receipt
  run watch streams --consumer failing --exec false --attempts 1 || (($? == 1))
  run consumer quarantine failing 2 --reason known
}

# append TEXT
append() {
  for partition in 0 0 0 1; do
    run stream append web/clicks "$1" --partition "$partition" --records 2
  done
  run stream append orders/eu "$1" --tenant acme
}

write_closed_store() {
  export STREAMBOOK_DIR=closed
  run init
  write_catalog
  append early
  run stream trim web/clicks --before 2 --hard
  run token create reader >token.json
  record_catalog closed
  record_payloads closed
  record closed 'token list'
  run log head >closed.head
}

# Its last entries and payloads are only in the write-ahead logs, and a lease is still held.
write_killed_store() {
  export STREAMBOOK_DIR=killed
  cp -R closed killed
  "$binary" "${flags[@]}" serve --listen 127.0.0.1:0 &
  local server=$!
  retry test -S killed/socket
  "$binary" "${flags[@]}" watch tombstones --consumer pager --owner pager --follow >pager.log &
  local follower=$!
  retry test -s pager.log
  run stream create web/late
  append late
  record_catalog killed
  record_payloads killed
  run log head >killed.head
  stop KILL "$server" "$follower"
}

write_archives() {
  export STREAMBOOK_DIR=closed
  run log export first.archive --to 8
  run log export second.archive --from 9
  record_catalog archives
}

# write_members NAME SIGNAL WRITES. Member 3 stops before those last writes, so it is behind.
write_members() {
  local peers=1=127.0.0.1:7461,2=127.0.0.1:7462,3=127.0.0.1:7463 members=() node
  mkdir "$1"
  for node in 1 2 3; do
    "$binary" "${flags[@]}" --dir "$1/$node" serve --node-id $node --listen 127.0.0.1:746$node \
      --peers $peers --election-timeout 3s --cluster-timeout 30s &
    members+=($!)
  done
  for node in 1 2 3; do retry curl --fail --noproxy '*' 127.0.0.1:746$node/readyz; done
  export STREAMBOOK_DIR=$1/1
  write_catalog
  run cluster verify
  stop "$2" "${members[2]}"
  for ((node = 1; node <= $3; node++)); do
    echo "{\"op\":\"set_namespace_properties\",\"name\":\"count\",\"properties\":{\"n\":\"$node\"}}"
    # The read keeps the next write out of this one's Raft entry.
    echo '{"op":"namespace_exists","name":"count"}'
  done >count.log
  run namespace create count
  run batch count.log
  record_catalog "$1"
  run log head >"$1.head"
  stop "$2" "${members[@]:0:2}"
}

{
  write_closed_store
  write_killed_store
  write_archives
  write_members closed-members TERM 3
  # Enough for the members to purge the start of Raft's log.
  write_members killed-members KILL 1100
} >run.log

# RocksDB's LOG files describe this machine, and nothing reads them.
rm ./*.log
find . \( -name 'LOG*' -o -type s \) -delete
tar --create --xz --sort=name --owner=0 --group=0 --numeric-owner --file "$output" -- *
