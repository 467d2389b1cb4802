//! Keys that leave the window leave the output and the checkpoint.

use crate::harness::*;

#[test]
fn keys_that_occurred_once_are_forgotten() {
    const KEYS: usize = 30_000;
    let topic = Topic::new(1);
    let mut events: Vec<_> = (0..KEYS)
        .map(|_| Event::at(0, &random_letters(40)))
        .collect();
    topic.send(&events);
    let job = Job::by_event_time(&topic).totals(2, 1).console_sink();
    job.until_end();
    let full_size = job.journal_bytes();
    assert!(
        full_size > 20 * KEYS as u64,
        "{full_size} bytes cannot hold the keys"
    );

    let mut process = job.start();
    let mut second = 1;
    poll_until("the checkpoint to shrink", || {
        second += 1;
        events.push(Event::at(second * 1000, "a"));
        topic.send(&events[events.len() - 1..]);
        if second < 5 {
            return false;
        }
        // The many keys are in two windows. From then on, each event closes a window of one row.
        process.wait_for_rows(2 * KEYS + second as usize - 4);
        job.journal_bytes() < full_size / 4
    });
    assert_same_rows(
        &process.stop().rows(),
        &reference::closed_totals(&events, 2, 1),
    );
}
