#!/usr/bin/env bash
# Runs the tests of offloading, and of partition logs in a bucket, against SeaweedFS.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
[[ ${1:-} == --started ]] || exec "$root/scripts/with-s3.sh" "$root/scripts/check-s3.sh" --started

results=$(mktemp)
trap 'rm -f "$results"' EXIT

tests=(
  a_store_is_offloaded a_server_offloads a_backup_is_rolled_forward_to a_cluster_outlives
  the_bucket_storage_conforms a_store_that_loses_its_disk of_two_processes another_stores_bucket
  every_member_appends the_catalog_goes_on_while_the_bucket_is_away three_members_survive_each_fault
)
"$root/x" test --test offload --test conformance --test logs --test cluster -- \
  --include-ignored --test-threads 3 "${tests[@]}" | tee "$results"
# A filter that matches no test would pass.
(($(grep -c '^test .* ok$' "$results") == ${#tests[@]}))

# With a bucket, each of the catalog's cases runs on three members, and says so.
"$root/x" test --test serve -- cases:: --test-threads 4 --show-output >"$results" || {
  cat "$results"
  exit 1
}
passed=$(grep -c '^test .* ok$' "$results")
on_members=$(awk '/^ran on three members/ {print $5}' "$results" | sort -u | wc -l)
echo "$passed tests of cases passed, $on_members of them on three members"
((on_members == passed))
