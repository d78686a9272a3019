#!/bin/bash
# Runs a test suite in SHARDS remote sandboxes at once, each made from a snapshot and with its own receipt.
#   sharded_tests.sh SNAPSHOT SHARDS RECEIPTS [COMMAND]
# First install what the tests need with `sandbox_exec --keep-alive`, and run `sandgate snapshot save SNAPSHOT`.
set -eu
snapshot=$1 shards=$2 receipts=$3 command=${4:-python3 -m pytest -q}
mapfile -d '' files < <(git ls-files -z ':(glob)**/test_*.py')
((${#files[@]})) || { echo "git tracks no test_*.py here" >&2; exit 2; }
mkdir -p "$receipts"

# A script's background jobs ignore Ctrl-C, so it is passed on.
trap 'kill $(jobs -p) 2>/dev/null; wait; exit 130' INT TERM
pids=()
for ((shard = 0; shard < shards && shard < ${#files[@]}; shard++)); do
    mine=()
    for ((i = shard; i < ${#files[@]}; i += shards)); do mine+=("${files[i]}"); done
    sandbox_exec --from "$snapshot" --copy --result-file "$receipts/$shard.json" \
        -- bash -c "$command \"\$@\"" tests "${mine[@]}" >/dev/null 2>&1 &
    pids+=($!)
done

status=0
for shard in "${!pids[@]}"; do
    wait "${pids[shard]}" || { status=1; echo "shard $shard failed: see $receipts/$shard.json*"; }
done
exit "$status"
