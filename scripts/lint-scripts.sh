#!/usr/bin/env bash
# Lints the Python, JavaScript and shell files, but for those in scripts/lint/exempt.txt. It also checks
# the types of the page's scripts. It installs the linters that it needs.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
cd "$root"
config=scripts/lint
shellcheck_version=0.11.0

python=() sources=() javascript=() shell=()
while read -r file; do
  case $file in
    *.py)
      python+=("$file")
      case $file in
        */test_*) ;;
        # These need a generated client, so check-python-client.sh checks their types.
        examples/python/* | scripts/python_client/*) ;;
        *) sources+=("$file") ;;
      esac
      ;;
    *.js | *.mjs) javascript+=("$file") ;;
    *.sh) shell+=("$file") ;;
    *) if [[ -x $file && $(head -n 1 "$file") == '#!'*sh ]]; then shell+=("$file"); fi ;;
  esac
done < <(
  find . \( -name .git -o -name target -o -name node_modules -o -name .venv -o -name streambook_client \) \
    -prune -o -type f -print | cut -c 3- | grep -vxFf "$config/exempt.txt"
)

venv=$cache/python-linters
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$config/requirements.txt"
"$venv/bin/ruff" check --no-cache --config "$config/ruff.toml" "${python[@]}"
"$venv/bin/ruff" format --no-cache --config "$config/ruff.toml" --diff "${python[@]}"
"$venv/bin/mypy" --strict --cache-dir "$venv/cache" "${sources[@]}"

npm ci --prefix "$config" --ignore-scripts --no-audit --no-fund --silent
"$config/node_modules/.bin/eslint" --config "$config/eslint.config.js" "${javascript[@]}"
"$config/node_modules/.bin/tsc" --project "$config" --checkJs --strict

prefix=$cache/shellcheck-$shellcheck_version
PATH=$PATH:$prefix/bin
if ! have shellcheck && ! conda_install "$prefix" "shellcheck=$shellcheck_version"; then
  say "install shellcheck first"
  exit 1
fi
shellcheck --external-sources "${shell[@]}"
