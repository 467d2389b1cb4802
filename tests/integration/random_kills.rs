//! SIGKILL at random moments, under load. `scripts/crash-test.sh` runs the long form.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::harness::*;

const KILLS_PER_SERVER_RESTART: u64 = 40;

#[test]
fn every_row_is_written_once() {
    let kills = number_from_environment("CRASH_TEST_KILLS", 8);
    let seed = number_from_environment("CRASH_TEST_SEED", 1);
    eprintln!("{kills} kills, seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);

    let setup = EverySink::start();
    let EverySink {
        job,
        copies_topic,
        broker,
        postgres,
        redis,
        ..
    } = &setup;
    let mut sizes = BTreeMap::new();

    let sent = under_load(&setup.input, || {
        for kill in 0..kills {
            let parallelism = format!("parallelism={}", random.u32(1..=5));
            // Some kills land in start-up and recovery, the others in steady work. On a slow machine
            // that comes only if the test waits for it.
            let mut process = job.spawn(&["--set", &parallelism]);
            let phase = random.u32(0..4);
            if phase > 0 {
                process.wait_for_log("job started");
            }
            if phase > 2 {
                let ends = copies_topic.end_offsets();
                process.wait_until("output", |_| copies_topic.end_offsets() != ends);
            }
            // This is no wait for anything: it picks the moment.
            std::thread::sleep(Duration::from_millis(random.u64(0..1500)));
            if kill % KILLS_PER_SERVER_RESTART == (kills / 2).min(KILLS_PER_SERVER_RESTART / 2) {
                postgres.kill();
                redis.kill();
                broker.kill();
                broker.restart();
                redis.restart();
                postgres.restart();
                std::thread::sleep(Duration::from_millis(random.u64(0..3000)));
            }
            process.kill();
            setup.assert_nothing_half_written(&mut sizes);
        }
    });
    assert!(
        kills < 8 || copies_topic.end_offsets() != [0, 0],
        "no kill came after any output"
    );
    setup.finish(job.spawn(&["--drain"]));
    setup.assert_nothing_half_written(&mut sizes);
    setup.assert_has_every_row_once(&sent);
}
