//! TLS, mutual TLS and SASL, against a real broker.

use std::fs;

use crate::harness::*;

const PASSWORD: &str = "hunter-two";
/// Every password here starts so.
const SECRET: &str = "hunter";

/// Joins `input` to `table` and writes to `output`, all at `address` with these `properties`.
fn job(topics: &[Topic; 3], address: &str, properties: &Value) -> Job {
    let [input, table, output] = topics;
    let mut job = Job::by_arrival_time(input)
        .with("tables.items", table.source_keys())
        .with("tables.items.columns", "label TEXT")
        .query("SELECT id, label FROM events JOIN items ON item = items._key")
        .kafka_sink(output);
    for part in ["sources.events", "tables.items", "sinks.publish"] {
        job.set(&format!("{part}.brokers"), address);
        job.set(&format!("{part}.properties"), properties.clone());
    }
    job
}

/// Runs `job` with all the logging that there is.
fn spawn(job: &Job) -> Process {
    Process::spawn(
        job.command("run", &["--until-end"])
            .env("RUST_LOG", "trace"),
    )
}

fn with(mut properties: Value, key: &str, value: impl Into<Value>) -> Value {
    properties[key] = value.into();
    properties
}

// One test, since a broker takes seconds to start.
#[test]
fn the_right_credentials_work_and_wrong_ones_are_named() {
    let certificates = Certificates::new();
    let (broker, listeners) = PrivateBroker::secured(&certificates, PASSWORD);
    let (input, table) = (broker.topic(1), broker.topic(1));
    input.send_records([Record::new(r#"{"id": 1, "item": "a"}"#)]);
    table.send_records([Record {
        key: Some("a".to_owned()),
        ..Record::new(r#"{"label": "first"}"#)
    }]);
    let topics = [input, table, broker.topic(1)];
    let key = fs::read_to_string(&certificates.client.key).unwrap();
    let key_line = key.lines().nth(2).unwrap();
    let start = |address: &str, properties: &Value| {
        let job = job(
            &topics,
            address,
            &with(properties.clone(), "debug", "security,conf"),
        );
        job.write("ca.pem", fs::read(&certificates.ca).unwrap());
        (spawn(&job), job)
    };
    let finish = |(process, job): (Process, Job)| {
        let run = process.finish();
        for secret in [SECRET, key_line] {
            assert!(!run.logged(secret));
            job.assert_keeps_secret(secret);
        }
        run
    };

    // The path is from the job file's folder, which is not where the job runs.
    let tls = json!({"security.protocol": "ssl", "ssl.ca.location": "ca.pem"});
    let certificate = certificates.client.certificate.to_str().unwrap();
    let mutual = with(tls.clone(), "ssl.certificate.location", certificate);
    let sasl = |mechanism: &str, password: &str| {
        json!({
            "security.protocol": "SASL_SSL", "ssl.ca.location": "ca.pem",
            "sasl.mechanism": mechanism, "sasl.username": "panewise", "sasl.password": password,
        })
    };
    let right = [
        (&listeners.tls, tls.clone()),
        (&listeners.mutual_tls, with(mutual, "ssl.key.pem", &*key)),
        (&listeners.sasl, sasl("PLAIN", PASSWORD)),
        (&listeners.sasl, sasl("SCRAM-SHA-256", PASSWORD)),
        (&listeners.sasl, sasl("SCRAM-SHA-512", PASSWORD)),
    ];
    for (address, properties) in &right {
        finish(start(address, properties)).expect_exit(0);
    }
    let expected = vec![json!({"id": 1, "label": "first"}); right.len()];
    assert_eq!(topics[2].rows(), expected);

    let with_ca = |path: &str| with(tls.clone(), "ssl.ca.location", path);
    let unrelated_ca = certificates.unrelated_ca.to_str().unwrap();
    let wrong = [
        (
            &listeners.tls,
            with_ca(unrelated_ca),
            "verify that ssl.ca.location",
        ),
        (
            &listeners.tls,
            json!({"security.protocol": "ssl"}),
            "certificate verify failed",
        ),
        (
            &listeners.tls,
            with_ca("absent.pem"),
            "`ssl.ca.location` cannot be read",
        ),
        (&listeners.misnamed, tls.clone(), "name the broker's host"),
        (&listeners.mutual_tls, tls.clone(), "client certificate"),
        (
            &listeners.sasl,
            sasl("PLAIN", "hunter-three"),
            "Invalid username or password",
        ),
        (
            &listeners.sasl,
            sasl("SCRAM-SHA-512", "hunter-three"),
            "invalid credentials",
        ),
    ];
    // Each spends seconds waiting, so they run side by side.
    let (mut plaintext, _job) = start(&listeners.tls, &json!({}));
    let runs = wrong.map(|(address, properties, cause)| (start(address, &properties), cause));
    for (run, cause) in runs {
        let run = finish(run).expect_exit(1);
        let is_named = |line: &String| line.contains("ERROR") && line.contains(cause);
        assert!(run.stderr.iter().any(is_named), "no error says {cause:?}");
    }
    plaintext.wait_until("a warning that names the protocol", |output| {
        let is_named = |line: &String| line.contains("WARN") && line.contains("security.protocol");
        output.stderr.iter().any(is_named)
    });
}

#[test]
fn properties_that_cannot_work_are_refused_without_connecting() {
    let sasl = json!({"security.protocol": "sasl_ssl", "sasl.password": PASSWORD});
    for (properties, cause) in [
        (json!({"sasl.password": PASSWORD}), "nothing is encrypted"),
        (json!({"ssl.ca.location": "ca.pem"}), "nothing is encrypted"),
        (sasl.clone(), "`sasl.mechanism` is missing"),
        (
            with(sasl, "sasl.mechanism", "PLAIN"),
            "SASL needs `sasl.username`",
        ),
        (
            json!({"sasl.jaas.config": PASSWORD}),
            "here it is sasl.username and sasl.password",
        ),
    ] {
        let sink = json!({
            "type": "kafka", "from": "events", "brokers": "127.0.0.1:1", "topic": "t",
            "properties": properties,
        });
        let job = Job::over_file(&[]).with("sinks.out", sink);
        let run = Process::spawn(&mut job.command("validate", &[]))
            .finish()
            .expect_exit(2);
        run.assert_logged(&[cause]);
        assert!(!run.logged(SECRET));
    }
}
