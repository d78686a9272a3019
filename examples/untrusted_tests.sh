#!/bin/sh
# Runs an untrusted repository's tests in CI, and keeps a receipt that they cannot forge.
#   untrusted_tests.sh REPOSITORY RECEIPT [COMMAND]
set -eu
repository=$1 receipt=$2 command=${3:-python3 -m unittest}

# The tests get a throwaway copy, no network and none of the job's secrets.
status=0
sandbox_exec --workspace "$repository" --copy --network off --timeout 600 \
    --result-file "$receipt" -c "$command" || status=$?

sandgate verify "$receipt"
exit "$status"
