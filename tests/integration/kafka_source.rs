//! Where a Kafka source starts, what it offers, and what it says when it cannot read.

use crate::harness::*;

#[test]
fn a_query_can_read_where_each_record_came_from() {
    let topic = Topic::new(2);
    let record = |partition, key: Option<&str>, value: &str| Record {
        partition,
        key: key.map(str::to_owned),
        timestamp: Some(START),
        ..Record::new(value)
    };
    topic.send_records([record(1, Some("k"), "first"), record(1, None, "second")]);
    let job = Job::by_arrival_time(&topic)
        .with("sources.events.format", "text")
        .with("sources.events.columns", Value::Null)
        .query("SELECT value, _topic, _partition, _offset, _timestamp, _key FROM events")
        .console_sink();
    let row = |value, offset, key: Option<&str>| {
        json!({
            "value": value, "_topic": topic.name, "_partition": 1, "_offset": offset,
            "_timestamp": timestamp(START), "_key": key,
        })
    };
    assert_same_rows(
        &job.drain().rows(),
        &[row("first", 0, Some("k")), row("second", 1, None)],
    );
}

#[test]
fn a_start_time_skips_earlier_records() {
    let topic = Topic::new(2);
    let events: Vec<_> = (0..20).map(|n| Event::at(n * 1001, "a")).collect();
    topic.send_records(events.iter().map(|event| Record {
        timestamp: Some(event.ts),
        ..topic.spread(event)
    }));
    let job = Job::by_arrival_time(&topic)
        .with("sources.events.start", timestamp(START + 12_000))
        .query(COPY_SQL)
        .console_sink();
    assert_same_rows(&job.drain().rows(), &reference::copies(&events[12..]));
}

#[test]
fn several_topics_feed_one_window() {
    let (first, second) = (Topic::new(1), Topic::new(2));
    let events = events(600, 50);
    let (left, right): (Vec<_>, Vec<_>) =
        events.iter().cloned().partition(|event| event.id % 3 == 0);
    first.send(&left);
    second.send(&right);
    let job = Job::by_event_time(&first)
        .with("sources.events.topics", json!([first.name, second.name]))
        .totals(4, 2)
        .console_sink();
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 4, 2));
}

#[test]
fn a_misspelt_topic_stops_the_job_and_is_not_created() {
    let topic = Topic::new(1);
    let misspelt = unique_name("misspelt");
    let job = Job::by_arrival_time(&topic)
        .with("sources.events.topics", json!([topic.name, misspelt]))
        .query(COPY_SQL)
        .console_sink();
    job.run(&[]).expect_exit(1).assert_logged(&[&misspelt]);
    assert!(!Broker::shared().has_topic(&misspelt));
}

#[test]
fn an_address_without_a_broker_is_named_and_retried_until_the_job_is_stopped() {
    let nowhere = UnusedAddress::reserve();
    let topic = Topic::existing(&Broker::at(&nowhere.address()), "events", 1);
    let job = Job::by_arrival_time(&topic).query(COPY_SQL).console_sink();
    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(&nowhere.address());
    process.wait_for_log("refused");
    process.wait_until("another retry", |output| {
        output.count_logged("retrying") >= 2
    });
    assert!(!process.stop().logged("job started"));
}
