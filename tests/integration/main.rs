//! Tests of the `panewise` binary from outside. Most need Kafka: run them with `scripts/test.sh`.

mod harness;

mod avro;
// Peak memory is read from /proc.
#[cfg(target_os = "linux")]
mod backlog;
mod bad_jobs;
mod bad_records;
mod chained_streams;
mod checkpoint_fixture;
mod conformance;
mod console_sink;
mod csv_sources;
mod custom_sinks;
mod damaged_checkpoints;
mod dead_letter_sinks;
mod demo;
mod differential;
mod distributed;
mod docs;
mod emit_modes;
mod event_time;
mod example_jobs;
mod examples;
mod explain;
mod failing_batches;
mod file_sinks;
mod file_sources;
mod followed_files;
mod full_disk;
mod golden_sql;
mod group_offsets;
mod idle_partitions;
mod init;
mod inspection;
mod interrupted_commits;
mod job_edits;
mod job_tests;
mod kafka_security;
mod kafka_sink;
mod kafka_source;
mod kafka_windows;
mod key_expiry;
mod many_streams;
mod monitoring;
mod outages;
// It uses util-linux's `script` for a terminal.
mod postgres_sink;
mod postgres_tables;
#[cfg(target_os = "linux")]
mod progress;
mod queries;
mod random_kills;
mod recipes;
mod redis_sink;
mod regex_sources;
mod reports;
mod restarts;
mod run_modes;
#[cfg(feature = "s3")]
mod s3_checkpoints;
mod schema;
mod sensor_percentiles;
mod settings;
mod signals;
mod spill;
mod status_page;
mod store_faults;
mod store_security;
mod table_lookups;
mod terminal;
mod time_zones;
mod topic_changes;
mod typed_failures;
mod typed_kafka;
mod typed_operators;
mod typed_state;
mod typed_stores;
mod window_shapes;
