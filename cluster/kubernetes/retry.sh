#!/bin/sh
# Usage: retry.sh COMMAND...
# Runs it again after a failure, which resumes; but not after bad input (exit 2), nor for ever.
for attempt in 1 2 3 4 5; do
    "$@"
    code=$?
    case $code in 0 | 2) break ;; esac
    sleep "${RETRY_PAUSE:-60}"
done
exit $code
