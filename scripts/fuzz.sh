#!/usr/bin/env bash
# Runs fuzz targets one after another, on the stable toolchain.
# docs/contribute/testing.md describes them.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
cargo_fuzz_version=0.13.2

all_targets=()
for path in "$root"/fuzz/targets/*.rs; do all_targets+=("$(basename "$path" .rs)"); done

usage() {
  cat <<EOF
usage: ./x fuzz [--seconds N] [--build] [TARGET...] [-- LIBFUZZER_ARGUMENTS]

  --seconds N   how long each target runs (default 60)
  --build       only build
  TARGET        any of: ${all_targets[*]} (default: all)
EOF
}

refuse() {
  say "$*"
  usage >&2
  exit 2
}

seconds=60 only_build='' targets=()
while (($#)); do
  case $1 in
    --seconds) seconds=${2:-} && shift ;;
    --build) only_build=yes ;;
    -h | --help) usage; exit ;;
    --) shift; break ;;
    *) [[ -f $root/fuzz/targets/$1.rs ]] || refuse "there is no fuzz target '$1'"; targets+=("$1") ;;
  esac
  shift || true
done
[[ $seconds =~ ^[1-9][0-9]*$ ]] || refuse "--seconds takes a whole number above 0, not '$seconds'"
((${#targets[@]})) || targets=("${all_targets[@]}")

have cargo || { say "cargo is missing: install Rust from https://rustup.rs"; exit 1; }
PATH=$PATH:$cache/cargo-fuzz/bin
if ! have cargo-fuzz; then
  say "installing cargo-fuzz $cargo_fuzz_version into $cache/cargo-fuzz"
  cargo install cargo-fuzz --version "$cargo_fuzz_version" --locked --debug --root "$cache/cargo-fuzz"
fi

# Only the targets that need them compile the file readers, or link RocksDB.
features=''
[[ " ${targets[*]} " != *" event_file "* ]] || features+=files,
[[ " ${targets[*]} " != *" archive "* ]] || features+=archives,

# Sanitizers need a nightly compiler. Overflow checks and debug assertions are on.
for target in "${targets[@]}"; do
  build=(--fuzz-dir "$root/fuzz" --sanitizer none --codegen-units 16 --features "$features")
  run=(-max_total_time="$seconds" -timeout=60 -print_final_stats=1)
  if [[ $target == appliers || $target == commands ]]; then
    # Their bytes are choices, so the values that the code compares cannot guide a mutation. And they
    # reach so many branches that weighing inputs by entropy would take most of the time.
    build+=(--no-trace-compares)
    run+=(-entropic=0 -max_len=1024)
  fi
  if [[ $only_build ]]; then
    cargo fuzz build "${build[@]}" "$target"
    continue
  fi
  say "fuzzing $target for $seconds s"
  # New inputs go to the first directory, so the committed seeds stay as they are.
  mkdir -p "$root/fuzz/corpus/$target"
  cargo fuzz run "${build[@]}" "$target" "$root/fuzz/corpus/$target" "$root/fuzz/seeds/$target" -- \
    "${run[@]}" "$@"
done
