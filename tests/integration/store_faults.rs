//! Outages, lost replies, lost steps and edits, for PostgreSQL and Redis alike.

use std::ops::Range;

use crate::harness::*;

/// A server that a job appends its rows to.
trait Store {
    /// What the last request of a commit has in it.
    const COMMIT: &'static [u8];

    fn keys(&self) -> Value;
    fn address(&self) -> &str;
    fn stored(&self) -> Vec<Value>;
    /// Returns once a job that starts has asked for its last step.
    fn wait_until_asked(&self, process: &mut Process);
}

impl Store for Database {
    const COMMIT: &'static [u8] = b"COMMIT\0";

    fn keys(&self) -> Value {
        self.sink_keys("copies")
    }

    fn address(&self) -> &str {
        self.address()
    }

    fn stored(&self) -> Vec<Value> {
        self.rows("copies")
    }

    fn wait_until_asked(&self, process: &mut Process) {
        let waiting =
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        // The server ends a transaction that is left open for long, and then nobody waits.
        process.wait_until("a wait for the open commit", |log| {
            self.count(waiting) > 0 || log.logged("job started")
        });
    }
}

impl Store for Redis {
    const COMMIT: &'static [u8] = b"\nEXEC\r";

    fn keys(&self) -> Value {
        self.sink_keys("stream", "copies")
    }

    fn address(&self) -> &str {
        &self.address
    }

    fn stored(&self) -> Vec<Value> {
        self.stream("copies")
    }

    fn wait_until_asked(&self, process: &mut Process) {
        process.wait_for_log("job started");
    }
}

fn numbers(ids: Range<i64>) -> Vec<Value> {
    ids.map(|id| json!({"id": id})).collect()
}

fn copy_job(store: &impl Store) -> Job {
    Job::following("id BIGINT", &[]).with("sinks.store", store.keys())
}

/// Adds rows, and waits until the store has as many as have been added in all.
fn feed(job: &Job, process: &mut Process, store: &impl Store, ids: Range<i64>) {
    job.append_rows(&numbers(ids.clone()));
    process.wait_until("the rows", |_| store.stored().len() >= ids.end as usize);
}

fn check_an_outage(store: &impl Store, kill: impl Fn(), restart: impl Fn()) {
    // The console shows when a step is done, so several are known to wait for one commit.
    let job = copy_job(store).console_sink();
    kill();
    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(store.address());
    restart();
    process.wait_for_log("job started");
    feed(&job, &mut process, store, 0..10);
    kill();
    for first in [10, 20, 30] {
        job.append_rows(&numbers(first..first + 10));
        process.wait_for_rows(first as usize + 10);
    }
    process.wait_until("a warning of this outage", |log| {
        let mut since_start = log
            .stderr
            .iter()
            .skip_while(|line| !line.contains("job started"));
        since_start.any(|line| line.contains("retrying"))
    });
    restart();
    process.wait_for_log("`store` is back");
    feed(&job, &mut process, store, 40..50);
    process.stop();
    assert_same_rows(&store.stored(), &numbers(0..50));
}

#[test]
fn an_outage_of_postgres_is_waited_out() {
    let postgres = PrivatePostgres::start();
    check_an_outage(
        &postgres.database,
        || postgres.kill(),
        || postgres.restart(),
    );
}

#[test]
fn an_outage_of_redis_is_waited_out() {
    let redis = Redis::durable();
    check_an_outage(&redis, || redis.kill(), || redis.restart());
}

/// Both in one job, as each takes 15 seconds to be noticed.
#[test]
fn servers_that_are_frozen_are_given_up_on_and_tried_again() {
    let (postgres, redis) = (PrivatePostgres::start(), Redis::start());
    let database = &postgres.database;
    let job = copy_job(database).with("sinks.log", redis.keys());
    let mut process = job.start();
    let wake_postgres = postgres.freeze_session();
    redis.signal(Signal::STOP);
    job.append_rows(&numbers(0..10));
    for address in [database.address(), &redis.address] {
        process.wait_for_retry_of(&format!("{address}: no answer within"));
    }
    wake_postgres();
    redis.signal(Signal::CONT);
    feed(&job, &mut process, database, 10..20);
    feed(&job, &mut process, &redis, 20..30);
    process.stop();
    assert_same_rows(&database.stored(), &numbers(0..30));
    assert_same_rows(&redis.stored(), &numbers(0..30));
}

fn check_interrupted_commits<S: Store>(store: &S) {
    let proxy = Proxy::to(store.address());
    let url = text(&store.keys(), "url").replace(store.address(), &proxy.address);
    let job = copy_job(store).with("sinks.store.url", url);
    let interrupt = |process: &mut Process, ids| {
        proxy.hold_back(S::COMMIT);
        job.append_rows(&numbers(ids));
        process.wait_until("a commit", |_| proxy.is_holding());
    };

    // The commit lands, and its reply is lost.
    let mut process = job.start();
    interrupt(&mut process, 0..10);
    proxy.deliver();
    proxy.accept_again();
    feed(&job, &mut process, store, 10..20);

    // It lands while the job is down.
    interrupt(&mut process, 20..30);
    process.kill();
    proxy.deliver();
    proxy.accept_again();
    let mut process = job.start();
    feed(&job, &mut process, store, 30..40);

    // It arrives after the next run has asked for the last step.
    interrupt(&mut process, 40..50);
    process.kill();
    proxy.accept_again();
    let mut process = job.spawn(&[]);
    store.wait_until_asked(&mut process);
    proxy.deliver();
    process.wait_for_log("job started");
    feed(&job, &mut process, store, 50..60);
    process.stop();
    job.drain();
    assert_same_rows(&store.stored(), &numbers(0..60));
}

#[test]
fn a_commit_to_postgres_that_is_cut_off_or_late_is_written_once() {
    check_interrupted_commits(&Database::new());
}

#[test]
fn a_commit_to_redis_that_is_cut_off_or_late_is_written_once() {
    check_interrupted_commits(&Redis::start());
}

fn check_a_deleted_checkpoint(store: &impl Store) {
    let job = copy_job(store);
    job.append_rows(&numbers(0..10));
    job.until_end();
    std::fs::remove_dir_all(job.checkpoint()).unwrap();
    job.write("rows.jsonl", "");
    job.append_rows(&numbers(10..20));
    job.drain();
    assert_same_rows(&store.stored(), &numbers(0..20));
}

#[test]
fn after_the_checkpoint_is_deleted_new_rows_are_added() {
    check_a_deleted_checkpoint(&Database::new());
    check_a_deleted_checkpoint(&Redis::start());
}

/// `roll_back` takes the store back to where it was at `save`.
fn check_lost_steps(store: &impl Store, save: impl Fn(), roll_back: impl Fn()) {
    let job = copy_job(store);
    let mut process = job.start();
    feed(&job, &mut process, store, 0..10);
    save();
    for first in [10, 20, 30] {
        feed(&job, &mut process, store, first..first + 10);
    }
    // Redis may answer the test before the job. One more round trip, and the job has its reply,
    // without which it would send the steps again at once.
    assert_same_rows(&store.stored(), &numbers(0..40));
    roll_back();
    assert_same_rows(&store.stored(), &numbers(0..10));
    // So few steps cause no snapshot, so the journal still has them.
    feed(&job, &mut process, store, 40..50);
    process.stop();
    assert_same_rows(&store.stored(), &numbers(0..50));

    // After a clean stop it does not.
    roll_back();
    job.append_rows(&numbers(50..60));
    let stopped = job.run(&["--drain"]).expect_exit(1);
    stopped.assert_logged(&["no longer holds", "--reset store"]);
    assert_same_rows(&store.stored(), &numbers(0..10));
    job.run(&["--drain", "--reset", "store"]).expect_exit(0);
    assert_same_rows(&store.stored(), &[numbers(0..10), numbers(50..60)].concat());
}

#[test]
fn steps_that_redis_has_lost_are_sent_again_or_stop_the_job() {
    let redis = Redis::start();
    let roll_back = || {
        redis.kill();
        redis.restart();
    };
    check_lost_steps(&redis, || redis.execute(&["SAVE"]), roll_back);
}

#[test]
fn steps_that_postgres_has_lost_are_sent_again_or_stop_the_job() {
    let database = Database::new();
    let save =
        "CREATE TABLE old_copies AS TABLE copies; CREATE TABLE old_steps AS TABLE _panewise_steps";
    let roll_back = "DELETE FROM _panewise_steps; INSERT INTO _panewise_steps TABLE old_steps; \
        DELETE FROM copies; INSERT INTO copies TABLE old_copies";
    check_lost_steps(
        &database,
        || database.execute(save),
        || database.execute(roll_back),
    );
}

#[test]
fn a_lower_limit_after_a_restart_deletes_the_third_key() {
    let (database, redis) = (Database::new(), Redis::start());
    let events = events(200, 50);
    for emit in ["all", "changes"] {
        let mirror = |keys| keyed(keys, "mirror", &["item"]);
        let prefix = format!("{emit}:");
        let mut job = Job::over_file(&events[..100])
            .with(
                "streams.results",
                json!({"window": "unbounded", "emit": emit, "sql": TOP_SQL}),
            )
            .with(
                "sinks.table",
                mirror(database.sink_keys(&format!("top_{emit}"))),
            )
            .with("sinks.hashes", mirror(redis.sink_keys("hash", &prefix)))
            .with("sinks.set", mirror(redis.sink_keys("zset", emit)))
            .with("sinks.set.score", "total");
        let stored = || {
            [
                database.rows(&format!("top_{emit}")),
                redis.hashes(&prefix).into_values().collect(),
                redis.scores(emit, "item", "total"),
            ]
        };
        job.until_end();
        assert_eq!(stored().map(|rows| rows.len()), [3; 3]);
        job.set("streams.results.sql", TOP_SQL.replace("LIMIT 3", "LIMIT 2"));
        job.write("events.jsonl", json_lines(&events));
        job.drain();
        for rows in stored() {
            assert_same_rows(&rows, &reference::top(&events, 2));
        }
    }
}
