//! Tests of the `panewise` binary from outside. Most need Kafka: run them with `scripts/test.sh`.

mod harness;

// Peak memory is read from /proc.
#[cfg(target_os = "linux")]
mod backlog;
mod bad_jobs;
mod bad_records;
mod console_sink;
mod demo;
mod event_time;
mod file_sources;
mod idle_partitions;
mod kafka_source;
mod kafka_windows;
mod key_expiry;
mod queries;
mod reports;
mod settings;
mod signals;
mod window_shapes;
