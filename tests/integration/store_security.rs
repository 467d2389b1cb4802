//! TLS and passwords, for PostgreSQL and Redis.

use std::path::Path;

use crate::harness::*;

/// Runs a job that writes one row to the sink with these `keys`.
fn run(keys: Value) -> Finished {
    Job::copying("id BIGINT", &[json!({"id": 1})])
        .with("sinks.store", keys)
        .run(&[])
}

#[test]
fn postgres_is_reached_only_with_a_certificate_that_is_trusted() {
    let certificates = Certificates::new();
    let (ca, other) = (
        certificates.ca.display(),
        certificates.unrelated_ca.display(),
    );
    let postgres = PrivatePostgres::with_tls(&certificates, &certificates.server);
    let database = &postgres.database;
    database.execute(
        "CREATE ROLE client LOGIN SUPERUSER;
         CREATE FUNCTION is_encrypted() RETURNS bool LANGUAGE sql
             AS 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
         CREATE TABLE t (id bigint, encrypted bool DEFAULT is_encrypted())",
    );
    let at =
        |url: String| run(json!({"type": "postgres", "from": "results", "table": "t", "url": url}));
    let with = |parameters: &str| at(format!("{}?{parameters}", database.url));
    for refused in [
        format!("sslmode=verify-full&sslrootcert={other}"),
        "sslmode=require".to_owned(),
        "sslmode=prefer".to_owned(),
    ] {
        with(&refused)
            .expect_exit(1)
            .assert_logged(&["certificate verify failed"]);
    }
    with(&format!("sslmode=verify-full&sslrootcert={ca}")).expect_exit(0);
    let Identity { certificate, key } = &certificates.client;
    let client = format!(
        "postgres://client@{}/postgres?sslrootcert={ca}",
        database.address()
    );
    at(client.clone())
        .expect_exit(1)
        .assert_logged(&["client certificate"]);
    at(format!(
        "{client}&sslcert={}&sslkey={}",
        certificate.display(),
        key.display()
    ))
    .expect_exit(0);
    assert_same_rows(
        &database.rows("t"),
        &vec![json!({"id": 1, "encrypted": true}); 2],
    );
}

#[test]
fn postgres_must_have_the_name_and_the_tls_that_are_asked_for() {
    let certificates = Certificates::new();
    let with = |database: &Database, mode: &str| {
        let mut keys = database.sink_keys("t");
        keys["url"] = json!(format!("{}?sslmode={mode}", database.url));
        keys["tls"] = json!({"ca": certificates.ca});
        run(keys)
    };
    let postgres = PrivatePostgres::with_tls(&certificates, &certificates.misnamed);
    with(&postgres.database, "require")
        .expect_exit(1)
        .assert_logged(&["mismatch"]);
    with(&postgres.database, "verify-ca").expect_exit(0);
    with(&Database::new(), "require")
        .expect_exit(1)
        .assert_logged(&["does not support TLS"]);
}

#[test]
fn redis_is_reached_only_with_a_certificate_that_is_trusted() {
    let certificates = Certificates::new();
    let Identity { certificate, key } = &certificates.client;
    let with = |(redis, url): &(Redis, String), ca: Option<&Path>| {
        let mut keys = redis.sink_keys("stream", "s");
        keys["url"] = json!(url);
        keys["tls"] = json!({"certificate": certificate, "key": key});
        if let Some(ca) = ca {
            keys["tls"]["ca"] = json!(ca);
        }
        run(keys)
    };
    let server = Redis::with_tls(&certificates, &certificates.server);
    for ca in [None, Some(&*certificates.unrelated_ca)] {
        with(&server, ca)
            .expect_exit(1)
            .assert_logged(&["certificate verify failed"]);
    }
    with(&server, Some(&certificates.ca)).expect_exit(0);
    assert_same_rows(&server.0.stream("s"), &[json!({"id": 1})]);

    let misnamed = Redis::with_tls(&certificates, &certificates.misnamed);
    with(&misnamed, Some(&certificates.ca))
        .expect_exit(1)
        .assert_logged(&["mismatch"]);
}

#[track_caller]
fn assert_no_file_holds(folder: &Path, secret: &str) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            assert_no_file_holds(&path, secret);
        } else {
            let found = memchr::memmem::find(&std::fs::read(&path).unwrap(), secret.as_bytes());
            assert_eq!(found, None, "{}", path.display());
        }
    }
}

#[test]
fn passwords_reach_no_log_error_plan_or_checkpoint() {
    let (database, redis) = (Database::new(), Redis::start());
    let secret = database.password();
    redis.execute(&[
        "ACL",
        "SETUSER",
        "app",
        "on",
        &format!(">{secret}/@"),
        "~*",
        "+@all",
    ]);
    let redis_url = format!("redis://app:{secret}%2F%40@{}/3", redis.address);
    let table = json!({"type": "postgres", "url": database.url, "query": "SELECT 1 AS id"});
    let job = || {
        Job::copying("id BIGINT", &[json!({"id": 1})])
            .with("tables.ids", table.clone())
            .with("sinks.table", database.sink_keys("t"))
            .with("sinks.stream", redis.sink_keys("stream", "s"))
            .with("sinks.stream.url", &*redis_url)
    };
    let check = |job: &Job, verb: &str, status: i32| {
        let finished = Process::spawn(job.command(verb, &[]).env("RUST_LOG", "debug")).finish();
        let mut lines = finished.stdout.iter().chain(&finished.stderr);
        assert_eq!(lines.find(|line| line.contains(secret)), None);
        finished.expect_exit(status)
    };

    let working = job();
    let plan = check(&working, "explain", 0).stdout.join("\n");
    assert!(
        plan.contains("sink table: the PostgreSQL table t, exactly once"),
        "{plan}"
    );
    check(&working, "run", 0);
    assert_no_file_holds(&working.checkpoint(), secret);
    redis.execute(&["SELECT", "3"]);
    assert_eq!((database.count("t"), redis.stream("s").len()), (1, 1));

    let wrong = format!("{secret}-wrong");
    check(&job().with("sinks.table.password", &*wrong), "run", 1)
        .assert_logged(&["password authentication failed"]);
    check(&job().with("sinks.stream.password", &*wrong), "run", 1).assert_logged(&["WRONGPASS"]);
    for (key, url) in [
        (
            "sinks.table.url",
            format!("postgres://app:1/{secret}@127.0.0.1/db"),
        ),
        (
            "sinks.table.url",
            format!("host=127.0.0.1 password={secret}"),
        ),
        ("sinks.stream.url", format!("redis://:{secret}")),
        ("tables.ids.url", format!("mysql://app:{secret}@127.0.0.1")),
    ] {
        check(&job().with(key, url), "validate", 2).assert_logged(&[key]);
    }
}
