#!/usr/bin/env bash
# Runs every test, those on real Kafka, PostgreSQL, Redis and S3 servers too. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-tools.sh
scripts/registry.sh fetch

# A server that was already running is someone's, so it stays.
stops=:
scripts/kafka.sh status >/dev/null || stops+='; scripts/kafka.sh stop'
scripts/stores.sh status postgres >/dev/null || stops+='; scripts/stores.sh stop postgres'
trap 'eval "$stops"' EXIT

# Always the local broker, whatever the variable held: tests create and delete topics.
KAFKA_BROKERS=$(scripts/kafka.sh start | tail -n 1)
export KAFKA_BROKERS
# Tests share this server too, and start their own Redis.
postgres_url=$(scripts/stores.sh start postgres)
eval "$postgres_url"

cargo test --locked "$@"
