#!/usr/bin/env bash
# Runs one job in three processes, and kills, freezes, stops and adds them many times. Then checks
# that Kafka, PostgreSQL, Redis, the files and the dead letters hold every row once.
#
# usage: [DISTRIBUTED_TEST_SEED=N] scripts/distributed-test.sh [UPSETS]     (default 50)
set -euo pipefail
cd "$(dirname "$0")/.."

upsets=${1:-50}
if [[ ! $upsets =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: [DISTRIBUTED_TEST_SEED=N] scripts/distributed-test.sh [UPSETS]" >&2
    exit 2
fi

scripts/install-tools.sh

# The test starts servers of its own.
DISTRIBUTED_TEST_UPSETS=$upsets exec cargo test --locked --test integration distributed::churn::every_row
