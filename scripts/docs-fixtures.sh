# shellcheck shell=bash
# What check-docs.py runs a page with. The working directory and HOME are a scratch directory.
set -euo pipefail
started=()
printf '%s\n' fail silent show-error 'noproxy = "*"' >.curlrc

fail() { echo "$*"; exit 1; }

# A block that installs or compiles must not run by mistake.
for tool in apt-get cargo pip sudo; do
  eval "$tool() { fail 'a block that runs $tool must be marked as not run'; }"
done

# expect STATUS PLACE COMMAND
expect() {
  local status=0
  echo "$2: $3"
  eval "$3" || status=$?
  ((status == $1)) || fail "$2: exited with $status instead of $1"
}

# start PLACE COMMAND leaves a command running, once it has printed something.
start() {
  local printed=$HOME/.printed-${#started[@]}
  echo "$1: $2"
  eval "exec env $2" >"$printed" &
  started=("$!:$1" "${started[@]}")
  until [[ -s $printed ]]; do
    kill -0 $! 2>/dev/null || fail "$1: ended, but should go on running"
    sleep 0.05
  done
}

# The last to start stops first. Only curl dies of the signal, with 143.
stop_all() {
  local each status
  for each in "${started[@]}"; do
    kill "${each%%:*}" || fail "${each#*:}: ended, but should go on running"
    status=0
    wait "${each%%:*}" || status=$?
    ((status == 0 || status == 143)) || fail "${each#*:}: stopped with $status"
  done
}

# feeds DIRECTORY SUFFIX writes feeds.csv, and files for a live feed and a dead one.
feeds() {
  mkdir -p "$1"
  printf '%s\n' exchange,market_type,symbol,datatype,stale_after acme,spot,{BTC,ETH}-USD,trades,1h >feeds.csv
  printf 'timestamp\n%s\n' "$(date +%s)" >"$1/BTC-USD$2.csv"
  printf 'timestamp\n%s\n' "$(($(date +%s) - 7200))" >"$1/ETH-USD$2.csv"
}

new_store() {
  export STREAMBOOK_DIR=$1
  streambook init
}

# streams FIRST LAST makes one entry for each.
streams() {
  seq -f '{"op":"create_stream","id":{"namespace":"web","name":"topic-%g"}}' "$1" "$2" |
    streambook batch - >/dev/null
}

# Flips the middle byte of a database's largest table file.
damage() {
  python3 - "$1" <<'PYTHON'
import pathlib, sys
path = max(pathlib.Path(sys.argv[1]).glob("*.sst"), key=lambda it: it.stat().st_size)
content = bytearray(path.read_bytes())
content[len(content) // 2] ^= 0xFF
path.write_bytes(content)
PYTHON
}

# set_up PAGE#HEADING makes what that section takes for granted.
set_up() {
  case $1 in
    README#find-the-dead-feed) feeds capture/acme/spot/trades -2024-03-15 ;;
    command-line#beside-a-running-node)
      local acme=(--dir served --tenant acme)
      local feed=(--exchange acme --market-type spot --symbol BTC-USD --datatype trades)
      streambook init --dir served
      streambook tenant create acme --dir served
      streambook declare "${acme[@]}" "${feed[@]}" --stale-after 1h
      printf 'timestamp\n%s\n' "$(date +%s)" | streambook observe - "${acme[@]}" "${feed[@]}"
      streambook token create reader "${acme[@]}" >./token
      start "$1" 'streambook serve --dir served'
      ;;
    command-line#batches) new_store empty ;;
    command-line#watches-and-consumers)
      feeds capture ''
      streambook declare feeds.csv
      printf '#!/bin/sh\ncat\n' >page-someone.sh
      chmod +x page-someone.sh
      ;;
    deployment#prepare-the-files)
      awk '/^```/ { is_toml = /toml/; next } is_toml' \
        "$(dirname "${BASH_SOURCE[0]}")/../docs/operate/deployment.md" >streambook.toml
      export STREAMBOOK_DIR=store
      ;;
    event-files#event-files-and-declaration-files)
      feeds captures/acme/trades -2024-03-15
      new_store store
      streambook declare feeds.csv
      ;;
    http#the-http-api)
      feeds capture ''
      new_store store
      streambook declare feeds.csv
      start "$1" 'streambook serve'
      ;;
    operations#what-the-chain-cannot-prove)
      new_store store
      streams 1 1000
      streambook watch streams --consumer counter >/dev/null
      expect 1 "$1" 'streambook watch streams --consumer mirror --exec false --attempts 1'
      ;;
    operations#archives) streams 1001 1500 ;;
    operations#suspect-derived-state) damage store/derived ;;
    operations#a-damaged-log) cp -R store sound; damage store/log ;;
    operations#damaged-payloads) rm -r store; mv sound store ;;
    operations#a-restore) rm -r restored ;;
    presence#presence) feeds capture/acme/spot/trades '' ;;
    presence#asking) eval 'page() { [[ $1 == *stale*ETH-USD* ]]; }' ;;
    serving#tokens)
      export STREAMBOOK_DIR=catalog
      streambook tenant create acme
      SECRET=$(streambook token create reader --tenant acme)
      export SECRET
      ;;
  esac
}
