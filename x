#!/usr/bin/env bash
# Sets up what Streambook needs to build, then runs one task.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

usage() {
  cat <<'EOF'
usage: ./x TASK [ARGUMENTS]

  demo          build the command line and run its tour
  test          run every test, doctests included
  dist          build the archive of a release, in target/dist
  lint          rustfmt, clippy and rustdoc, with warnings denied
  run ARGS      run the streambook command line
  bench ARGS    run the benchmarks, which --help lists
  fuzz ARGS     run the fuzzers
  cargo ARGS    run cargo with RocksDB and libclang set up
  env           print that set-up, for: eval "$(./x env)"
EOF
}

task=${1:-help}
shift || true
case $task in
  demo | test | dist | lint | run | bench | fuzz | cargo | env) set_up ;;
  help | -h | --help) usage; exit ;;
  *) usage >&2; exit 2 ;;
esac

manifest=(--manifest-path "$root/Cargo.toml")
case $task in
  demo)
    # The tour is built once and not debugged, so it starts sooner without these.
    export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
    exec cargo run "${manifest[@]}" --package streambook-cli --no-default-features -- demo "$@"
    ;;
  run) exec cargo run "${manifest[@]}" --quiet --release --package streambook-cli -- "$@" ;;
  test) exec cargo test "${manifest[@]}" --workspace "$@" ;;
  dist) exec "$root/scripts/dist.sh" "$@" ;;
  bench)
    binaries=$(cargo build "${manifest[@]}" --release --package streambook-cli --package streambook-bench --bins \
      --message-format json-render-diagnostics | sed -n 's|.*"executable":"\([^"]*\)/streambook-bench".*|\1|p')
    set_up_postgres
    STREAMBOOK=${STREAMBOOK:-$binaries/streambook} exec "$binaries/streambook-bench" "$@"
    ;;
  fuzz) exec "$root/scripts/fuzz.sh" "$@" ;;
  cargo) exec cargo "$@" ;;
  env) print_environment ;;
  lint)
    cargo fmt "${manifest[@]}" --all --check
    cargo clippy "${manifest[@]}" --workspace --all-targets -- --deny warnings
    RUSTDOCFLAGS="${RUSTDOCFLAGS:-} --deny warnings" cargo doc "${manifest[@]}" --workspace --no-deps --lib
    ;;
esac
