//! A typed program, whose processes are here threads of the test's.

use std::path::Path;

use panewise::{
    EventTime, Feed, FileFormat, FileSink, FileSource, Settings, StreamingContext, Until, seconds,
};

use crate::harness::typed::{from_start, settings};
use crate::harness::*;

/// Each item's ids in a window, in order, and its running total.
fn program(input: &Topic, settings: &Settings, folder: &Path) -> StreamingContext {
    let context = StreamingContext::with_settings(settings.clone());
    let feed = Feed::<Value>::json(from_start(input));
    let feed = feed.event_time(EventTime::with_delay(seconds(2)), |it| integer(it, "ts"));
    let events = context.stream("events", feed);
    let pairs = events.map(|it| (text(&it, "item").to_owned(), integer(&it, "id")));
    let sink = |name: &str| FileSink::new(folder.join(name), FileFormat::Json);
    (pairs.map(|(item, id)| (item, format!("{id};"))))
        .reduce_by_key_and_window(|a, b| a + &b, seconds(6), seconds(2))
        .sink("trails", sink("trails"));
    pairs
        .update_state_by_key(|ids: Vec<i64>, sum: Option<i64>| {
            Some(sum.unwrap_or(0) + ids.iter().sum::<i64>())
        })
        .sink("sums", sink("sums"));
    context
}

#[test]
fn ordered_reductions_and_keyed_state_are_those_of_one_process() {
    let (input, events) = (Topic::new(3), events(900, 20));
    let [one, many] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut shared = settings(many.path(), Until::End);
    shared.shards = Some(2);
    for (third, processes) in events.chunks(300).zip([0, 2, 0]) {
        input.send(third);
        shared.distributed = processes > 0;
        let start = |_| program(&input, &shared, many.path()).start().unwrap();
        let handles: Vec<_> = (0..processes.max(1)).map(start).collect();
        handles.into_iter().for_each(|it| it.wait().unwrap());
    }
    (shared.distributed, shared.until) = (true, Until::Drained);
    program(&input, &shared, many.path())
        .start()
        .unwrap()
        .wait()
        .unwrap();
    let alone = settings(one.path(), Until::Drained);
    program(&input, &alone, one.path())
        .start()
        .unwrap()
        .wait()
        .unwrap();

    for name in ["trails", "sums"] {
        let [expected, found] = [&one, &many].map(|it| OutputFolder(it.path().join(name)).rows());
        assert!(expected.len() > 50);
        assert_same_rows(&found, &expected);
    }
}

#[test]
fn a_program_that_cannot_be_distributed_is_refused_with_the_reasons() {
    let folder = tempfile::tempdir().unwrap();
    let mut settings = settings(folder.path(), Until::End);
    settings.distributed = true;
    let context = StreamingContext::with_settings(settings);
    let lines = context.stream("lines", Feed::text(FileSource::new(folder.path())));
    lines.save_as_text_files(folder.path().join("out"), "");
    let refusal = context.start().err().unwrap().to_string();
    assert!(refusal.contains("source `lines` is not Kafka"), "{refusal}");
    assert!(refusal.contains("save_as_text_files at"), "{refusal}");
}
