#!/usr/bin/env bash
# Runs rustdoc with its unstable options allowed, which JSON output needs. Setting the variable for
# cargo itself would rerun build scripts, and so recompile most dependencies.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
