#!/usr/bin/env bash
# Tests the alert rules with promtool, and then in a real Prometheus on loopback, which must raise
# one alert for a killed feed and one for a killed observer. On Debian it fetches Prometheus if that
# is missing.
#
# usage: scripts/check-alerts.sh [--real-time]
# The rules' hold-downs are cut to seconds, unless --real-time is given, which takes five minutes.
# STREAMBOOK names a binary to use instead of building one.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
rules=$root/deploy/prometheus/alerts.yml
case $* in
  '') shorten='s/^( *(for|keep_firing_for):) .*/\1 2s/' timeout_seconds=90 ;;
  --real-time) shorten='' timeout_seconds=300 ;;
  *) echo "usage: $0 [--real-time]" >&2; exit 2 ;;
esac

scratch=$(mktemp -d)
cd "$scratch"
clean_up() {
  local job
  for job in $(jobs -p); do kill -KILL "$job" || true; done
  wait
  rm -rf "$scratch"
} 2>/dev/null
trap clean_up EXIT

# The package is only unpacked, because installing it would start a system service.
unpack_prometheus() {
  local sudo=() packages=(prometheus) package
  have apt-get || { say "install Prometheus 2.42 or later first"; exit 1; }
  ((EUID == 0)) || sudo=(sudo)
  say "unpacking Debian's prometheus into $1"
  "${sudo[@]}" apt-get update -qq
  # Since Debian 13, promtool has a package of its own.
  [[ $(apt-cache show promtool 2>/dev/null) != *Version:* ]] || packages+=(promtool)
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${packages[@]}"
  mkdir -p "$1"
  for package in ./*.deb; do dpkg-deb --extract "$package" "$1"; done
}
PATH=$PATH:$cache/prometheus/usr/bin
{ have prometheus && have promtool; } || unpack_prometheus "$cache/prometheus"

promtool check config --syntax-only "$root/deploy/prometheus/prometheus.yml"
promtool check rules "$rules"
promtool test rules "${rules%.yml}.test.yml"

if [[ -z ${STREAMBOOK:-} ]]; then
  # For the whole workspace, so that what the tests have compiled is used again.
  STREAMBOOK=$("$root/x" cargo build --manifest-path "$root/Cargo.toml" --workspace --bin streambook \
    --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
STREAMBOOK=$(cd "$OLDPWD" && realpath "$STREAMBOOK")
unset STREAMBOOK_URL STREAMBOOK_TOKEN
export STREAMBOOK_DIR=store NO_PROXY=127.0.0.1

fail() {
  tail -n 20 ./*.log >&2
  echo "FAILED: $*" >&2
  exit 1
}

# wait_for WHAT COMMAND... repeats the command until it succeeds.
wait_for() {
  local deadline=$((SECONDS + timeout_seconds))
  until "${@:2}"; do
    ((SECONDS < deadline)) || fail "timed out waiting for $1"
    sleep 0.2
  done
}

# address_in LOG prints where a server says that it listens.
address_in() { grep -s 'Listening on' "$1" | grep -oE '127\.0\.0\.1:[0-9]+'; }

# query EXPRESSION prints the labels of each series of the result.
query() { promtool query instant "http://$prometheus" "$1" 2>/dev/null | sed -n 's/ => .*//p' | sort; }
holds() { [[ -n $(query "$1") ]]; }

# expect_alerts ALERT... waits until that many alerts fire. They must be these, and none may be pending.
expect_alerts() {
  local found expected
  wait_for "$# alerts" holds "count(ALERTS{alertstate='firing'}) >= $#"
  found=$(query 'sum without (alertstate, job, severity, tenant) (ALERTS)')
  expected=$(printf '%s\n' "$@" | sort)
  [[ $found == "$expected" ]] || fail "expected the alerts"$'\n'"$expected"$'\n'"but found"$'\n'"$found"
  printf 'firing after %s s:\n%s\n' "$SECONDS" "$found"
}

# start_feed EXCHANGE SYMBOL declares a feed, and leaves a producer appending to its file.
start_feed() {
  "$STREAMBOOK" declare --exchange "$1" --market-type spot --symbol "$2" --datatype trades \
    --stale-after 5s >/dev/null
  mkdir -p "$1"
  printf 'timestamp\n%(%s)T\n' -1 >"$1/$2.csv"
  while sleep 0.5; do printf '%(%s)T\n' -1; done >>"$1/$2.csv" &
}

# start_observer EXCHANGE
start_observer() {
  "$STREAMBOOK" observe "$1" --path-pattern '{exchange}/{symbol}.csv' --market-type spot \
    --datatype trades --every 500ms --actor "$1-observer" >"$1.log" 2>&1 &
}

"$STREAMBOOK" serve --listen 127.0.0.1:0 --observation-stale-after 5s >serve.log 2>&1 &
server=$(wait_for "the server" address_in serve.log)

sed -E "$shorten" "$rules" >alerts.yml
cat >prometheus.yml <<YAML
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: streambook
    static_configs: [{targets: ["$server"]}]
YAML
prometheus --config.file prometheus.yml --storage.tsdb.path tsdb --web.listen-address 127.0.0.1:0 \
  >prometheus.log 2>&1 &
prometheus=$(wait_for Prometheus address_in prometheus.log)

# The quote and the backslash show that a name reaches the alert as it is.
start_feed north 'ETH"\USD'
doomed_feed=$!
start_feed north IN-MAINTENANCE
silenced_feed=$!
start_feed north BTC-USD
for symbol in BTC-USD ETH-USD SOL-USD; do start_feed south "$symbol"; done
"$STREAMBOOK" silence add --symbol IN-MAINTENANCE --until "$(($(date +%s) + 3600))000" \
  --reason maintenance >/dev/null
start_observer north
start_observer south
doomed_observer=$!

wait_for "six healthy feeds and no alert" holds \
  'sum(streambook_feeds{presence="present"}) == 6 unless count(ALERTS)'

feed_alert='{alertname="StreambookFeedDown", datatype="trades", exchange="north", market_type="spot", symbol="ETH\"\\USD"}'
kill "$silenced_feed" "$doomed_feed"
wait_for "the silenced feed to go stale" holds 'streambook_feed_unhealthy{silenced="true"}'
expect_alerts "$feed_alert"

kill "$doomed_observer"
expect_alerts "$feed_alert" '{alertname="StreambookObserverLost", observer="south-observer"}'
holds 'count(streambook_feed_unhealthy{reason="unobserved"}) == 3' || fail "the observer's feeds are not named"
echo "ok: one alert for the killed feed, and one for the killed observer"
