#!/usr/bin/env bash
# Kills a running job with SIGKILL many times, and its servers now and then. Then checks that
# Kafka, PostgreSQL, Redis, the files and the dead letters hold every row once.
#
# usage: [CRASH_TEST_SEED=N] scripts/crash-test.sh [KILLS]     (default 200)
set -euo pipefail
cd "$(dirname "$0")/.."

kills=${1:-200}
if [[ ! $kills =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: [CRASH_TEST_SEED=N] scripts/crash-test.sh [KILLS]" >&2
    exit 2
fi

scripts/install-tools.sh

# The test starts servers of its own.
CRASH_TEST_KILLS=$kills exec cargo test --locked --test integration random_kills::
