# Finds or installs libclang and RocksDB, and exports what cargo needs to use them.
# Sourced by ./x, which sets $root.

rocksdb_version=11.8.1 # What librocksdb-sys in Cargo.lock bundles; the two must match.
postgres_version=18
cache=${STREAMBOOK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streambook}

say() { echo "x: $*" >&2; }
have() { command -v "$1" >/dev/null 2>&1; }

conda_tool() {
  [[ -z ${STREAMBOOK_NO_CONDA:-} ]] || return 1
  command -v micromamba || command -v mamba || command -v conda
}

# conda_install DIRECTORY PACKAGE. The marker keeps an interrupted install from passing for a whole one.
conda_install() {
  local tool
  tool=$(conda_tool) || return 1
  [[ -e $1/.complete ]] && return
  say "installing $2 from conda-forge into $1"
  rm -rf "$1"
  "$tool" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2 &&
    touch "$1/.complete"
}

system_has_libclang() {
  local pattern
  # Apple's command line tools ship it beside the C++ compiler.
  [[ $(uname) == Darwin ]] && return
  for pattern in /usr/lib/llvm*/lib /usr/lib /usr/lib64 /usr/lib/*-linux-* /usr/local/lib; do
    compgen -G "$pattern/libclang.so*" >/dev/null && return
    compgen -G "$pattern/libclang-[0-9]*.so*" >/dev/null && return
  done
  return 1
}

install_system_libclang() {
  local sudo=()
  if ((EUID != 0)); then have sudo && sudo=(sudo) || return 1; fi
  if have apt-get; then
    say "installing libclang-dev with apt-get"
    "${sudo[@]}" apt-get update -qq && "${sudo[@]}" apt-get install -y -qq libclang-dev
  elif have dnf; then
    say "installing clang-devel with dnf"
    "${sudo[@]}" dnf install -y clang-devel
  elif have pacman; then
    say "installing clang with pacman"
    "${sudo[@]}" pacman -S --noconfirm --needed clang
  else
    return 1
  fi >&2
}

set_up_libclang() {
  [[ -n ${LIBCLANG_PATH:-} ]] || system_has_libclang && return
  if conda_install "$cache/libclang" libclang; then
    export LIBCLANG_PATH=$cache/libclang/lib
    # That package has no builtin headers such as stdbool.h, so borrow the compiler's.
    BINDGEN_EXTRA_CLANG_ARGS="-isystem $("${CXX:-c++}" -print-file-name=include)"
    export BINDGEN_EXTRA_CLANG_ARGS
  elif ! install_system_libclang; then
    say "RocksDB's bindings need libclang: install it, or set LIBCLANG_PATH to its directory"
    exit 1
  fi
}

# Builds the static library once, so that every profile and checkout links the same one.
compile_rocksdb() {
  local prefix=$1 built
  [[ -e $prefix/librocksdb.a ]] && return
  say "compiling RocksDB $rocksdb_version into $prefix, once (about 25 minutes on two cores)"
  cargo build --manifest-path "$root/Cargo.toml" --release --package streambook-log --target-dir "$prefix/build" >&2
  built=("$prefix"/build/release/build/librocksdb-sys-*/out/librocksdb.a)
  mv "${built[0]}" "$prefix/librocksdb.a"
  rm -rf "$prefix/build"
}

# Puts conda-forge's static RocksDB into a directory that holds no shared library, so that a binary
# loads nothing from the cache. That RocksDB needs a newer libstdc++ than most systems have, and one
# overload that the Snappy of librocksdb-sys lacks.
fetch_rocksdb() {
  local directory=$1 rocksdb=$cache/rocksdb-$rocksdb_version libstdcxx=$cache/libstdcxx
  conda_tool >/dev/null || return
  [[ -e $directory/librocksdb.a ]] && return
  conda_install "$rocksdb" "rocksdb=$rocksdb_version" && mkdir -p "$directory" || return
  if [[ $(uname) == Linux ]]; then
    conda_install "$libstdcxx" "libstdcxx-devel_linux-$(uname -m | sed s/x86_//)" &&
      cp "$libstdcxx"/lib/gcc/*/*/libstdc++.a "$directory" || return
  fi
  "${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror -fPIC -c "$root/scripts/snappy-overload.cc" \
    -o "$directory/snappy-overload.o" &&
    cp "$rocksdb/lib/librocksdb.a" "$directory/partial.a" &&
    ar rs "$directory/partial.a" "$directory/snappy-overload.o" &&
    mv "$directory/partial.a" "$directory/librocksdb.a"
}

set_up_rocksdb() {
  [[ -n ${ROCKSDB_LIB_DIR:-} ]] && return
  local directory=$cache/rocksdb-$rocksdb_version-prebuilt
  if ! fetch_rocksdb "$directory"; then
    directory=$cache/rocksdb-$rocksdb_version-static
    compile_rocksdb "$directory"
  fi
  export ROCKSDB_LIB_DIR=$directory ROCKSDB_STATIC=1
}

# Only the benchmarks need it, and without it they still measure the other tables.
set_up_postgres() {
  [[ -n ${STREAMBOOK_POSTGRES:-} ]] && return
  local parent=$cache
  # Root must run it as another user, who may not enter root's home, and it cannot be moved.
  ((EUID != 0)) || parent=${STREAMBOOK_CACHE:-/var/cache/streambook}
  export STREAMBOOK_POSTGRES=$parent/postgresql-$postgres_version
  conda_install "$STREAMBOOK_POSTGRES" "postgresql=$postgres_version" ||
    say "PostgreSQL is missing: install micromamba, or set STREAMBOOK_POSTGRES to the directory that holds its bin/"
}

set_up() {
  have cargo || { say "cargo is missing: install Rust from https://rustup.rs"; exit 1; }
  mkdir -p "$cache"
  set_up_libclang
  set_up_rocksdb
}

print_environment() {
  local name
  for name in LIBCLANG_PATH BINDGEN_EXTRA_CLANG_ARGS ROCKSDB_LIB_DIR ROCKSDB_STATIC; do
    [[ -z ${!name:-} ]] || printf 'export %s=%q\n' "$name" "${!name}"
  done
}
