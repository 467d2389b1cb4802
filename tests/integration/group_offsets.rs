//! The consumer group is kept up to date for Kafka's tools, but the checkpoint is the truth.

use crate::harness::*;

#[test]
fn the_consumer_groups_tool_shows_the_true_lag() {
    let topic = Topic::new(2);
    let events = events(130, 10);
    let job = Job::by_arrival_time(&topic).query(COPY_SQL).console_sink();
    topic.send(&events[..100]);
    job.until_end();
    topic.send_to(1, &events[100..]);

    let address = Broker::shared().address;
    let arguments = [
        "tool",
        "consumer-groups",
        "--bootstrap-server",
        &address,
        "--describe",
        "--group",
        &job.name,
    ];
    let table = kafka_script(&arguments, &[]);
    let mut partitions: Vec<_> = table
        .lines()
        .filter_map(|line| line.split_once(&topic.name))
        .map(|(_, columns)| columns.split_whitespace().take(4).collect::<Vec<_>>())
        .collect();
    partitions.sort();
    // Partition, committed offset, end offset, lag.
    assert_eq!(
        partitions,
        [["0", "50", "50", "0"], ["1", "50", "80", "30"]],
        "{table}"
    );
}

#[test]
fn a_first_run_follows_start_and_not_the_offsets_that_its_group_has() {
    let topic = Topic::new(1);
    let events = events(100, 10);
    topic.send(&events);
    let earlier = Job::by_arrival_time(&topic).query(COPY_SQL).console_sink();
    earlier.until_end();
    assert_eq!(topic.group_offsets(&earlier), [100]);

    let namesake = Job::by_arrival_time(&topic)
        .with("name", earlier.name.as_str())
        .query(COPY_SQL)
        .console_sink();
    assert_same_rows(&namesake.drain().rows(), &reference::copies(&events));
}
