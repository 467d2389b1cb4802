//! Stamps rows with their batch by event time, and moves their partition's watermark.

use foldhash::{HashMap, HashMapExt};

use super::lane::Turn;
use super::{Decoded, Input, Outbox};
use crate::time::{DAWN, EventTime, Stamp, Time, batch_of, describe, millis, rfc3339};

/// The start of the year 0. Times before it are mistakes, and would strain time arithmetic.
const EARLIEST: Time = -62_167_219_200_000;

/// Rows of one chunk that have the same stamp, in order.
pub(crate) struct Group {
    pub stamp: Stamp,
    pub rows: Vec<u32>,
}

/// Sorts the `decoded` rows into groups. Those without a usable time become dead letters.
pub(super) fn stamp(
    input: &Input<'_>,
    decoded: &Decoded,
    rules: &EventTime,
    (turn, now): (Turn, Time),
    out: &mut Outbox,
) -> Vec<Group> {
    let (delay, latest) = (millis(rules.delay), now + millis(rules.max_ahead));
    let usable = |row: usize| decoded.times[row].filter(|time| (EARLIEST..=latest).contains(time));
    let pull = |row: usize, time: Time| {
        let taken_in = input.records[decoded.records[row] as usize].timestamp;
        time.min(now).min(taken_in.unwrap_or(now)) - delay
    };
    let rows = 0..decoded.times.len();
    let reached = rows
        .clone()
        .filter_map(|row| Some(pull(row, usable(row)?)))
        .max();

    turn.wait();
    let lane = turn.lane.clone();
    let mut timeline = lane.timeline.lock();
    if reached.is_some() {
        timeline.hear(lane.slot, now);
    }
    let ceiling = timeline.ceiling(lane.slot);
    let watermark = timeline
        .watermark()
        .max(timeline.lane_watermark(lane.slot).min(ceiling));
    timeline.advance(lane.slot, reached.unwrap_or(DAWN), input.chunk.bytes());
    drop((timeline, turn));
    out.report
        .watermarks
        .extend(reached.map(|time| (lane.source, lane.name.clone(), time)));

    let interval = lane.interval;
    let mut first_open = batch_of(watermark, interval);
    let mut groups = Vec::<Group>::new();
    let mut known = HashMap::new();
    let mut current = 0;
    for row in rows {
        let Some(time) = usable(row) else {
            let reason = why_unusable(decoded.times[row], rules);
            out.reject(input.dead_letter(decoded.records[row] as usize, reason));
            continue;
        };
        // Neighbours mostly share a stamp, which spares a division and a look-up.
        let fits = |Stamp { batch, open }: Stamp| {
            (batch - interval..batch).contains(&time) && open == batch.max(first_open)
        };
        if !groups.get(current).is_some_and(|group| fits(group.stamp)) {
            let batch = batch_of(time, interval);
            let stamp = Stamp {
                batch,
                open: batch.max(first_open),
            };
            current = *known.entry(stamp).or_insert_with(|| {
                groups.push(Group {
                    stamp,
                    rows: Vec::new(),
                });
                groups.len() - 1
            });
        }
        groups[current].rows.push(row as u32);
        let watermark = pull(row, time).min(ceiling);
        if watermark >= first_open {
            first_open = batch_of(watermark, interval);
        }
    }
    groups
}

fn why_unusable(time: Option<Time>, rules: &EventTime) -> String {
    match time {
        None => "the record has no event time".to_owned(),
        Some(time) if time < EARLIEST => format!("its event time, {time} ms, is before the year 0"),
        Some(time) => format!(
            "its event time, {}, is more than max_ahead ({}) ahead of the wall clock",
            rfc3339(time),
            describe(millis(rules.max_ahead))
        ),
    }
}
