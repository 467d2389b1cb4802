//! Jobs whose windows are larger than `memory_limit`.

use std::fs;
use std::path::PathBuf;

use panewise::{EventTime, Feed, FileSource, State, StreamingContext, Until};

use crate::harness::*;

const LIMIT: &str = "64MiB";
const FOLDERS: [&str; 2] = ["disk-1", "disk-2"];
/// With [`ROWS`], this makes 24 MB, about twice what the limit keeps in memory.
const PADDING: usize = 8000;
const ROWS: i64 = 3000;

/// A minute of events, each with an item of its own. Few but long rows keep the tests quick.
fn long_events() -> Vec<Event> {
    let event = |id| Event {
        item: format!("{id:04}{}", "x".repeat(PADDING)),
        ..Event::nth(id, 20)
    };
    (0..ROWS).map(event).collect()
}

fn limited(job: Job) -> Job {
    job.with("memory_limit", LIMIT)
        .with("local_dirs", json!(FOLDERS))
}

fn spill_files(job: &Job, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(job.path(folder)).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn all_spill_files(job: &Job) -> Vec<PathBuf> {
    FOLDERS.map(|folder| spill_files(job, folder)).concat()
}

#[track_caller]
fn assert_spilling_changes_nothing(sql: &str, slide: i64) {
    let job = Job::over_file(&long_events()).query(sql).window(60, slide);
    let job = job.with("checkpoint", false).console_sink();
    let unlimited = job.drain();
    assert!(!unlimited.rows().is_empty() && !unlimited.logged("spill"));

    let job = limited(job);
    let run = job.drain();
    run.assert_logged(&["spill to disk"]);
    assert_same_rows(&run.rows(), &unlimited.rows());
    assert_eq!(all_spill_files(&job), [] as [PathBuf; 0]);
}

#[test]
fn panes_of_groups() {
    let sql = "SELECT window_end() AS until, id % 50 AS k, count(*) AS n, \
        left(max(item), 4) AS last FROM events GROUP BY k";
    assert_spilling_changes_nothing(sql, 1);
}

#[test]
fn kept_rows() {
    let sql = "SELECT id, item FROM events ORDER BY amount DESC, id LIMIT 3";
    assert_spilling_changes_nothing(sql, 30);
}

#[test]
fn the_sides_of_a_join() {
    let sql = "SELECT a.id, a.item FROM events a JOIN events b ON a.amount = b.id \
        WHERE b.amount < -30";
    assert_spilling_changes_nothing(sql, 30);
}

#[test]
fn a_job_that_cannot_write_beside_its_file_spills_into_its_checkpoint() {
    let job = Job::over_file(&long_events())
        .query("SELECT id, item FROM events ORDER BY amount DESC, id LIMIT 1")
        .window(120, 120)
        .with("memory_limit", LIMIT)
        .with("checkpoint", "volume")
        .with("dead_letters", json!({"type": "file", "path": "letters"}))
        .console_sink();
    // Permissions would not stop root.
    fs::write(job.path(".panewise"), "").unwrap();
    let run = job.drain();
    run.assert_logged(&["spill to disk", "volume/spill"]);
    assert_eq!(run.rows().len(), 1);
}

#[test]
fn a_join_key_with_billions_of_pairs_stops_the_job() {
    let sql = "SELECT count(*) AS n FROM events a JOIN events b ON a.id % 1 = b.id % 1 \
        WHERE a.id < b.id";
    let job = limited(Job::over_file(&events(50_000, 0))).query(sql);
    let stopped = job.window(60, 60).console_sink().run(&["--drain"]);
    (stopped.expect_exit(1)).assert_logged(&["`results` needs more rows at once", "64.0 MiB"]);
}

/// A job that has read [`long_events`] from a followed file, and holds them in one open window.
fn holding_a_window() -> (Job, Vec<Event>) {
    let events = long_events();
    let job = limited(Job::over_file(&events))
        .with("sources.events.follow", true)
        .query("SELECT id, left(item, 4) AS name FROM events ORDER BY amount DESC, item LIMIT 5")
        .window(120, 120)
        .file_sink();
    (job, events)
}

fn assert_has_the_first_five(job: &Job, mut events: Vec<Event>) {
    events.sort_by_key(|event| (-event.amount, event.id));
    let row = |event: &Event| json!({"id": event.id, "name": event.item[..4]});
    let expected = Vec::from_iter(events[..5].iter().map(row));
    assert_same_rows(&job.archive().rows(), &expected);
}

#[test]
fn a_kill_while_spilling_loses_nothing_and_the_next_run_removes_the_files() {
    let (job, events) = holding_a_window();
    let mut process = job.start();
    // A file is locked before it is written to.
    let written = |folder: &str| {
        let mut files = spill_files(&job, folder).into_iter();
        files.find(|file| file.metadata().is_ok_and(|it| it.len() > 0))
    };
    process.wait_until("a file in each folder", |_| {
        FOLDERS.iter().all(|folder| written(folder).is_some())
    });

    // Another job that starts in the same folders leaves them alone.
    let in_use = FOLDERS.map(|folder| written(folder).unwrap());
    let folders = json!(FOLDERS.map(|folder| job.path(folder)));
    let other = Job::copying("id BIGINT", &[json!({"id": 1})]).console_sink();
    other.with("local_dirs", folders).drain();
    assert!(in_use.iter().all(|file| file.exists()));

    process.kill();
    assert!(in_use.iter().all(|file| file.exists()));
    job.drain();
    assert_has_the_first_five(&job, events);
    assert_eq!(all_spill_files(&job), [] as [PathBuf; 0]);
}

#[test]
fn a_checkpoint_larger_than_the_limit_spills_as_it_loads_and_survives_a_full_disk() {
    let (job, events) = holding_a_window();
    job.run(&["--until-end", "--set", "memory_limit=1GiB"])
        .expect_exit(0);

    let full = job.spawn_with_file_size_limit(16, &["--drain"]).finish();
    let full = full.expect_exit(1);
    full.assert_logged(&[".spill", "File too large", "local_dirs"]);
    assert!(!full.logged("job started"));

    job.drain().assert_logged(&["spill to disk"]);
    assert_has_the_first_five(&job, events);
}

#[test]
fn totals_that_fill_the_limit_stop_the_job_and_a_higher_limit_goes_on() {
    // Each key takes 64 KB, and 2000 of them twice the limit.
    let job = limited(Job::over_file(&events(2000, 20)))
        .query(
            "SELECT count(*) AS items FROM (SELECT DISTINCT repeat(lpad(CAST(id AS TEXT), 8), 8000) \
             FROM events)",
        )
        .window(60, 60)
        .file_sink();
    let stopped = job.run(&["--drain"]).expect_exit(1);
    stopped.assert_logged(&["`results` holds ", " keys, ", "memory_limit of 64.0 MiB"]);

    job.run(&["--drain", "--set", "memory_limit=2GiB"])
        .expect_exit(0);
    assert_same_rows(&job.archive().rows(), &[json!({"items": 2000})]);
}

/// Runs what `build` makes of the numbers up to `count`, a hundred to the second.
fn run_typed(count: i64, build: impl FnOnce(panewise::DStream<i64>)) -> panewise::Result<()> {
    let scratch = tempfile::tempdir().unwrap();
    let (input, folder) = (scratch.path().join("numbers"), scratch.path().join("spill"));
    fs::write(
        &input,
        String::from_iter((0..count).map(|n| format!("{n}\n"))),
    )
    .unwrap();
    let mut settings = typed::settings(scratch.path(), Until::Drained);
    (settings.memory_limit, settings.checkpoint) = (Some(64 << 20), None);
    settings.local_dirs = vec![folder];
    let ssc = StreamingContext::with_settings(settings);
    let time = |number: &i64| START + number * 10;
    let feed = Feed::json(FileSource::new(input)).event_time(EventTime::default(), time);
    build(ssc.stream("numbers", feed));
    ssc.start()?.wait()
}

#[test]
fn typed_state_that_fills_the_limit_stops_the_job() {
    let result = run_typed(20_000, |numbers| {
        let grow = |_: &i64, _: Option<()>, state: &mut State<String>| {
            state.update("x".repeat(20_000));
            None::<()>
        };
        let states = numbers.map(|number| (number, ())).map_with_state(grow);
        let states: panewise::DStream<()> = states.into();
        states.name("visitors").foreach(|()| Ok(()));
    });
    let error = result.unwrap_err().to_string();
    assert!(error.starts_with("`visitors` holds "), "{error}");
}

#[test]
fn a_limit_or_a_folder_that_cannot_work_is_refused() {
    let job = Job::copying("id BIGINT", &[]).console_sink();
    for (setting, code, words) in [
        ("memory_limit=10MiB", 2, "the least is 64.0 MiB"),
        ("memory_limit=plenty", 2, "is not a size"),
        ("local_dirs=", 2, "local folders"),
        ("local_dirs=s3://bucket", 2, "local folders"),
        ("local_dirs=rows.jsonl/spill", 1, "Not a directory"),
    ] {
        let run = job.run(&["--set", setting]).expect_exit(code);
        run.assert_logged(&[setting.split('=').next().unwrap(), words]);
    }
}
