#!/usr/bin/env bash
# Runs every test, those on a real Kafka broker too. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-tools.sh

# A broker that was already running is someone's, so it stays.
scripts/kafka.sh status >/dev/null || trap 'scripts/kafka.sh stop' EXIT

# Always the local broker, whatever the variable held: tests create and delete topics.
KAFKA_BROKERS=$(scripts/kafka.sh start | tail -n 1)
export KAFKA_BROKERS

cargo test --locked "$@"
