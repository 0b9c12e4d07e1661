#!/usr/bin/env bash
# Has a released binary write the stores that crates/streambook-cli/tests/releases opens, and packs
# them with what that binary answered about each. It needs Linux, curl, xz and the ports 7461 to 7463.
# No answer may depend on the time at which it is asked, and whatever must not expire lasts a century.
#
# usage: write-stores.sh BINARY OUTPUT.tar.xz
set -euo pipefail
binary=$(realpath "$1") output=$(realpath -m "$2")
first_release=$(realpath "$(dirname "$0")/../../tests/releases/135b6b4/stores.tar.xz")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$scratch"' EXIT
cd "$scratch"
unset STREAMBOOK_URL STREAMBOOK_TOKEN STREAMBOOK_TOKEN_FILE
export STREAMBOOK_CLUSTER_SECRET='what only the members know'
flags=(--actor release --json --show-secrets)
century=36500d
# A store remembers an absolute URL. This one holds wherever the files are unpacked.
bucket=file:///proc/self/cwd/bucket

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

# serve FLAG... serves the store in STREAMBOOK_DIR, and sets `server` to the process id.
serve() {
  "$binary" "${flags[@]}" serve --listen 127.0.0.1:0 "$@" &
  server=$!
  retry test -S "$STREAMBOOK_DIR/socket"
}

has_logged() { [[ $(run log dump) == *"\"$1\""* ]]; }

# has_files COUNT PATTERN
has_files() { (($(find . -path "./$2" | wc -l) >= $1)); }

# repeat COUNT WRITE READ runs a batch. Each read keeps the next write out of the last one's group.
repeat() {
  local number
  for ((number = 1; number <= $1; number++)); do
    printf '%s\n' "${2//NUMBER/$number}" "$3"
  done >repeat.log
  run batch repeat.log
}

# count COUNT logs that many entries.
count() {
  run namespace create count
  repeat "$1" '{"op":"set_namespace_properties","name":"count","properties":{"n":"NUMBER"}}' \
    '{"op":"namespace_exists","name":"count"}'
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

record_catalog() {
  record "$1" 'tenant list' 'namespace list' 'stream list --all' 'stream list --tenant acme' \
    'stream show web/clicks' 'tombstone list' 'table-catalog list' 'policy resolve web/clicks' \
    'consumer quarantines' diagnostics 'watch all --namespace web' 'watch declarations' \
    'watch observations' 'watch presence' 'get /consumers/mirror' 'kv list' 'kv lease list' \
    'watch all --tenant acme' 'calendar list --tenant acme' 'silence list --tenant acme' \
    'stream history web/clicks' 'stream list --all --at-index 12'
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
  run kv acquire controller 1 --ttl $century
  run watch streams --consumer mirror --owner mirror --exec 'echo out-1 >receipt' --receipt-file receipt
  rm receipt
  run watch streams --consumer failing --owner failing --exec false --attempts 1 || (($? == 1))
  run consumer quarantine failing 2 --reason known
}

# The other kinds of event are in the tenant acme, so that the tests expect the same of every release
# in the default one.
write_changes() {
  local flags=("${flags[@]}" --tenant acme)
  run secrets refuse-inline
  run secrets allow-inline
  run table-catalog register old --type delta
  run table-catalog unregister old
  run table-catalog register lake --type iceberg --connection password=env:LAKE_PASSWORD
  run namespace create gone
  run namespace drop gone
  run namespace create orders
  run namespace set-properties orders owner=billing
  run policy set --namespace orders --catalog lake --table-name-template "\${stream.name}" --replace .-
  run policy set --stream orders/eu --write-mode upsert --primary-key id
  run stream properties orders/eu team=billing --source-revision 1
  run stream protect orders/eu
  run stream create orders/gone --partitions 1000
  run stream drop orders/gone
  run stream drop orders/gone --purge
  printf '\xff\0' | run kv put binary --file - --idempotency-key binary
  run kv put gone 1
  run kv delete gone
  run kv lease grant --ttl $century --idempotency-key lease
  run watch kv --consumer old --owner old --lease 1s --exec 'sleep 1'
  run consumer quarantine old 2 --reason known
  run consumer lift old 2
  run consumer rebuild old --reason again
  run consumer remove old
}

# observe SYMBOL SECONDS
observe() { printf 'timestamp\n%s\n' "$2" | run observe - "${feed[@]}" --symbol "$1"; }

write_on_call() {
  local flags=("${flags[@]}" --tenant acme) feed=(--exchange nyse --market-type equity --datatype trades)
  run calendar set old --zone UTC --hours 'Su 17:00-Fr 17:00'
  run calendar remove old
  run calendar set nyse --zone America/New_York --hours 'Mo-Fr 09:30-16:00' --hours 'Su 18:00-02:00' \
    --closed 2024-12-24..2024-12-26 --closed '2024-11-29 13:00' --closed '2024-11-28 13:00-14:00'
  run declare "${feed[@]}" --symbol A --calendar nyse
  run declare "${feed[@]}" --symbol B --updated-at 2024-01-01T00:00:00Z
  run declare "${feed[@]}" --symbol B --updated-at 2024-01-02T00:00:00Z
  run silence add --symbol A --for 1h --reason ended
  run silence end 1
  run silence add --symbol C --for $century --reason lasting --idempotency-key silence
  observe A 1700000000
  observe B $(($(date +%s) + 3600))
  if [[ $STREAMBOOK_DIR == closed ]]; then
    run kv acquire lapsing 1 --ttl 1s
    serve --observation-stale-after 1s
    retry has_logged observer_lost
    retry has_logged lapsed
    stop TERM "$server"
    observe A 1700000060
  fi
}

# write_tokens NAME lists the secrets that must work in NAME.tokens, and the others in NAME.void-tokens.
write_tokens() {
  run token create revoked >>"$1.void-tokens"
  run token revoke revoked
  run token create rotated >>"$1.void-tokens"
  # No overlap can last a century, so this one is over before anything is recorded.
  run token rotate rotated --overlap 1s >>"$1.tokens"
  sleep 1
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
  write_changes
  write_on_call
  run rebuild catalog
  append early
  run stream append orders/eu fenced --tenant acme --epoch 7
  run stream trim web/clicks --before 2 --hard
  run token create reader >token.json
  write_tokens closed
  record_catalog closed
  record_payloads closed
  record closed 'token list'
  run log head >closed.head
  run backup backup
  record_catalog backup
  record_payloads backup
  run export --tenant acme >document.json
  "$binary" export --tenant acme >document.toml
}

# The signer's last head is that of the killed store, and the monitor's is that of the closed one.
sign_closed_store() {
  run log keygen signing.key --name example.com/release >verifier.json
  key=$(cut -d'"' -f4 verifier.json)
  run log sign closed.signed --key signing.key
  run log monitor monitor --verifier-key "$key"
}

sign_killed_store() {
  run log sign killed.signed --key signing.key
  run log prove 8 entry.proof --signed-head killed.signed
  run log prove --since closed.signed consistency.proof --signed-head killed.signed
  record proofs "verify --proof entry.proof --verifier-key $key" \
    "verify --proof consistency.proof --since closed.signed --verifier-key $key"
}

# Its last entries and payloads are only in the write-ahead logs, and a lease is still held.
write_killed_store() {
  export STREAMBOOK_DIR=killed
  cp -R closed killed
  serve
  "$binary" "${flags[@]}" watch tombstones --consumer pager --owner pager --follow >pager.log &
  local follower=$!
  retry test -s pager.log
  run stream create web/late
  append late
  record_catalog killed
  record_payloads killed
  run log head >killed.head
  sign_killed_store
  stop KILL "$server" "$follower"
}

write_archives() {
  export STREAMBOOK_DIR=closed
  run log export first.archive --to 8
  run log export second.archive --from 9
  record_catalog archives
}

# Its log starts with the first release's entries.
write_upgraded_store() {
  export STREAMBOOK_DIR=upgraded
  mkdir upgraded
  tar --extract --file "$first_release" --directory upgraded --strip-components 1 closed
  run upgrade
  run kv put offsets/billing 7
  run stream append orders/eu fenced --tenant acme --epoch 7
  write_on_call
  record_catalog upgraded
  record_payloads upgraded
  run log head >upgraded.head
}

# offload_with_snapshot COUNT serves until the bucket has that many snapshots.
offload_with_snapshot() {
  serve --offload $bucket --keep-local 1 --snapshot-entries 20 --signing-key signing.key \
    --signer-state other-signer
  retry has_files "$1" 'bucket/*/manifests/*.json'
  stop TERM "$server"
}

# It was restored, so its bucket has two forks. It is long enough for a second level in tree/.
write_trimmed_store() {
  export STREAMBOOK_DIR=original
  cp -R closed original
  offload_with_snapshot 1
  export STREAMBOOK_DIR=trimmed
  run restore original
  run consumer resume mirror --reason restored
  count 300
  offload_with_snapshot 2
  rm -r original other-signer
  record_catalog trimmed
  cp trimmed.answers bucket.answers
  record_payloads trimmed
  run log head >trimmed.head
}

# Its partition logs are in SlateDB: in a compacted run, in tables, and in the write-ahead log.
write_store_with_logs_in_a_bucket() {
  export STREAMBOOK_DIR=diskless
  local busy='"id":{"namespace":"web","name":"busy"}'
  serve --data diskless.data --data-flush-interval 1ms
  write_catalog
  append early
  run stream append orders/eu fenced --tenant acme --epoch 7
  run stream create web/busy
  for _ in {1..5}; do
    # A table is written within a second of each 128 groups, and four tables are compacted.
    repeat 130 '{"op":"append",'"$busy"',"payload":"NUMBER"}' \
      '{"op":"read",'"$busy"',"partition":0,"offset":0,"max_records":1}'
    sleep 1.5
  done
  retry has_files 6 'diskless.data/*/compacted/*.sst'
  append late
  run stream trim web/clicks --before 2 --hard
  record_payloads diskless
  record diskless 'stream read web/busy'
  run log head >diskless.head
  stop KILL "$server"
}

# write_members NAME SIGNAL WRITES [FLAG...]. Member 3 stops before those last writes, so it is behind.
write_members() {
  local peers=1=127.0.0.1:7461,2=127.0.0.1:7462,3=127.0.0.1:7463 members=() node
  mkdir "$1"
  for node in 1 2 3; do
    "$binary" "${flags[@]}" --dir "$1/$node" serve --node-id $node --listen 127.0.0.1:746$node \
      --peers $peers --election-timeout 3s --cluster-timeout 30s "${@:4}" &
    members+=($!)
  done
  for node in 1 2 3; do retry curl --fail --noproxy '*' 127.0.0.1:746$node/readyz; done
  export STREAMBOOK_DIR=$1/1
  write_catalog
  write_tokens "$1"
  run token create in-file --token-file "$1/1/tokens.json" >>"$1.void-tokens"
  run token revoke in-file
  run cluster verify
  stop "$2" "${members[2]}"
  count "$3"
  record_catalog "$1"
  if [[ -d $1.data ]]; then
    append early
    record_payloads "$1"
  fi
  run log head >"$1.head"
  stop "$2" "${members[@]:0:2}"
}

{
  write_closed_store
  sign_closed_store
  write_killed_store
  write_archives
  write_upgraded_store
  write_trimmed_store
  write_store_with_logs_in_a_bucket
  write_members closed-members TERM 3 --data closed-members.data
  # Enough for the members to purge the start of Raft's log.
  write_members killed-members KILL 1100
} >run.log

# RocksDB's LOG files describe this machine, and nothing reads them.
rm ./*.log
find . \( -name 'LOG*' -o -type s \) -delete
tar --create --xz --sort=name --owner=0 --group=0 --numeric-owner --file "$output" -- *
