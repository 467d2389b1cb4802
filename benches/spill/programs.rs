//! The typed programs. Each prints a few lines that depend on all of its window.

use std::path::Path;

use panewise::{EventTime, Feed, FileSource, Settings, StreamingContext, Text, seconds};

use super::input::SECONDS;

#[derive(Clone)]
struct Event {
    item: Text,
    amount: i64,
    time: i64,
    note: Text,
}

fn parse(line: &[u8]) -> Option<Event> {
    let mut fields = str::from_utf8(line).ok()?.split(',');
    Some(Event {
        item: fields.next()?.into(),
        amount: fields.next()?.parse().ok()?,
        time: fields.next()?.parse().ok()?,
        note: fields.next()?.into(),
    })
}

/// Runs the program of this `name` over the events in `folder`, with the settings that are there.
pub fn run(name: &str, folder: &Path) -> panewise::Result<()> {
    let settings = Settings::new("spill", seconds(1)).layered(Some(&folder.join("job.toml")))?;
    let ssc = StreamingContext::with_settings(settings);
    let source = FileSource::new(folder.join("events.csv"));
    let feed = Feed::with(source, |record| parse(record.value).ok_or("it is no event"));
    let events = ssc.stream(
        "events",
        feed.event_time(EventTime::default(), |it| it.time),
    );
    let notes = || events.map(|event| (event.item, event.note));
    let (window, half) = (seconds(SECONDS), seconds(SECONDS / 2));
    let numbers = match name {
        "typed-reduce" => events
            .map(|event| (event.item, (event.amount, event.amount, event.time, 1)))
            .reduce_by_key_and_window(
                |a, b| (a.0 + b.0, a.1.max(b.1), b.2, a.3 + b.3),
                window,
                seconds(10),
            )
            .map(|(_, (sum, most, last, count))| sum + most + last % 1000 + count),
        "typed-window" => (notes().window(window, half)).map(|(_, note)| checksum(&note)),
        "typed-group" => (notes().group_by_key_and_window(window, half)).map(|(_, notes)| {
            notes
                .iter()
                .zip(1..)
                .map(|(it, at)| checksum(it) * at)
                .sum()
        }),
        _ => panic!("no program is called {name}"),
    };
    numbers.reduce(|a, b| a + b).print();
    ssc.run()
}

fn checksum(note: &Text) -> i64 {
    note.bytes().take(8).map(i64::from).sum()
}
