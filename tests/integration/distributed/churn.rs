//! Processes that join, leave, die and freeze. `scripts/distributed-test.sh` runs the long form.

use std::collections::BTreeMap;
use std::time::Duration;

use super::wait_until_shared;
use crate::harness::*;

#[test]
fn every_row_is_written_once() {
    let upsets = number_from_environment("DISTRIBUTED_TEST_UPSETS", 4);
    let seed = number_from_environment("DISTRIBUTED_TEST_SEED", 1);
    eprintln!("{upsets} upsets, seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut setup = EverySink::start();
    setup.job = setup.job.distributed();
    let (job, mut sizes) = (&setup.job, BTreeMap::new());
    let wait_for_output = |processes: &mut [Process]| {
        let ends = setup.copies_topic.end_offsets();
        processes[0].wait_until("output", |_| setup.copies_topic.end_offsets() != ends);
    };

    let mut processes = job.start_sharing(3);
    let sent = under_load(&setup.input, || {
        for upset in 0..upsets {
            wait_for_output(&mut processes);
            // This is no wait for anything: it picks the moment.
            std::thread::sleep(Duration::from_millis(random.u64(0..1000)));
            let victim = processes.swap_remove(random.usize(0..processes.len()));
            match upset % 4 {
                0 => victim.kill(),
                // The others take its shards and move on, before it wakes with what it had.
                1 | 3 => {
                    victim.signal(Signal::STOP);
                    wait_until_shared(&mut processes);
                    wait_for_output(&mut processes);
                    victim.signal(Signal::CONT);
                    processes.push(victim);
                }
                _ => drop(victim.stop()),
            }
            processes.extend((processes.len() < 3).then(|| job.spawn(&[])));
            // Otherwise the next upset comes while shards are still on the move.
            if random.bool() || upset % 4 == 0 {
                wait_until_shared(&mut processes);
            }
            setup.assert_nothing_half_written(&mut sizes);
        }
        wait_for_output(&mut processes);
    });
    processes.into_iter().for_each(Process::kill);
    let draining: Vec<_> = (0..3).map(|_| job.spawn(&["--drain"])).collect();
    draining.into_iter().for_each(|it| setup.finish(it));
    setup.assert_nothing_half_written(&mut sizes);
    setup.assert_has_every_row_once(&sent);
}

#[test]
fn state_follows_its_partitions_when_one_joins_and_one_is_killed_in_mid_window() {
    let broker = PrivateBroker::start();
    let (input, output) = (broker.topic(4), broker.topic(1));
    let job = Job::by_event_time(&input).with("sources.events.event_time.idle", "1h");
    let job = job.totals(60, 60).kafka_sink(&output).distributed();
    // All are in one window, and each item is in every partition.
    let events = events(900, 50);
    let send = |part: &[Event], process: &mut Process| {
        input.send(part);
        input.wait_until_consumed(&job, process);
    };

    let mut processes = job.start_sharing(1);
    send(&events[..300], &mut processes[0]);
    processes.push(job.spawn(&[]));
    wait_until_shared(&mut processes);
    send(&events[300..600], &mut processes[1]);
    processes.remove(0).kill();
    send(&events[600..], &mut processes[0]);
    assert_eq!(output.end_offsets(), [0], "a partial total was written");

    (0..4).for_each(|partition| input.send_to(partition, &[Event::at(70_000, "next")]));
    processes[0].wait_until("the window", |_| output.end_offsets() != [0]);
    processes.remove(0).stop();
    assert_same_rows(&output.rows(), &reference::totals(&events, 60, 60));
}

#[test]
fn the_open_transaction_of_a_frozen_owner_does_not_hold_up_postgresql() {
    let (input, database) = (Topic::new(1), Database::new());
    let job = Job::by_arrival_time(&input).query(COPY_SQL).distributed();
    let job = job.with("sinks.table", database.sink_keys("copies"));
    let events = events(20, 10);
    input.send(&events[..10]);
    job.until_end();

    // This session does what a frozen one does: it has the sink's row, and never lets go.
    let frozen = database.another_session();
    frozen.execute("BEGIN; UPDATE _panewise_steps SET step = step + 1000");
    input.send(&events[10..]);
    job.until_end();
    assert_same_rows(&database.rows("copies"), &reference::copies(&events));
}
