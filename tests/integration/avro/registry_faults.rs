//! A registry that is down, or secured. These use a stand-in, which can be either at will.

use super::*;

#[test]
fn an_outage_is_waited_out_and_does_not_keep_the_job_from_stopping() {
    let (registry, input, first) = (StandInRegistry::start(), Topic::new(1), case("order_1"));
    let job = reading(&input).with("sources.events.registry", registry.url());
    let order = |schema: &str| Record::framed(registry.add(schema), &first.values[0]);
    input.send_records([order(&first.schema)]);
    let mut process = job.start();
    process.wait_for_rows(1);

    registry.set(Health::HangsUp);
    input.send_records([order(&format!("{} ", first.schema)), order(&first.schema)]);
    process.wait_for_retry_of(&registry.address);
    assert_eq!(process.stop().rows(), [first_order()]);

    // It is no word of the registry's own that the schema is missing.
    registry.set(Health::Answers(404));
    let mut process = job.start();
    process.wait_for_log("404 Not Found");
    registry.set(Health::Up);
    process.wait_for_rows(2);
    assert_eq!(process.stop().rows(), [first_order(), first_order()]);
    job.assert_no_dead_letters();
}

#[test]
fn an_id_that_was_unknown_is_asked_for_again() {
    let (registry, input, first) = (StandInRegistry::start(), Topic::new(1), case("order_1"));
    let job = reading(&input).with("sources.events.registry", registry.url());
    input.send_records([Record::framed(1, &first.values[0])]);
    let mut process = job.start();
    process.wait_for_log("no schema with the id 1");
    assert_eq!(registry.add(&first.schema), 1);
    input.send_records([Record::framed(1, &first.values[0])]);
    process.wait_for_rows(1);
    assert_eq!(process.stop().rows(), [first_order()]);
}

#[test]
fn a_sink_waits_for_its_registry() {
    let (registry, output) = (StandInRegistry::start(), Topic::new(1));
    let job = Job::over_file(&events(3, 100))
        .query("SELECT id FROM events")
        .kafka_sink(&output)
        .with("sinks.publish.format", "avro")
        .with("sinks.publish.registry", registry.url());
    registry.set(Health::Answers(503));
    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(&registry.address);
    registry.set(Health::Up);
    process.finish().expect_exit(0);
    let mut written = values(&output);
    written.sort();
    assert_eq!(written, [0, 2, 4].map(|id| [0, 0, 0, 0, 1, 2, id]));
}

#[test]
fn tls_and_passwords_are_checked_and_no_password_is_shown() {
    let (certificates, input, first) = (Certificates::new(), Topic::new(1), case("order_1"));
    let registry = StandInRegistry::secured(&certificates.server, "me:hunter/2");
    let misnamed = StandInRegistry::secured(&certificates.misnamed, "me:hunter/2");
    input.send_records([Record::framed(
        registry.add(&first.schema),
        &first.values[0],
    )]);
    let run = |registry: &StandInRegistry, login: &str, ca: &std::path::Path| {
        let url = format!("https://{login}@{}", registry.address);
        let job = reading(&input)
            .with("sources.events.registry", url)
            .with(
                "sources.events.registry_password",
                if login == "me" { "hunter/2" } else { "" },
            )
            .with("sources.events.registry_tls.ca", "ca.pem");
        job.write("ca.pem", std::fs::read(ca).unwrap());
        let run = Process::spawn(
            job.command("run", &["--until-end"])
                .env("RUST_LOG", "trace"),
        );
        let run = run.finish();
        // The second is the login in Base64.
        assert!(!run.logged("hunter") && !run.logged("bWU6aHVudGVy"));
        job.assert_keeps_secret("hunter");
        job.assert_no_dead_letters();
        run
    };
    let (ca, right) = (&certificates.ca, "me:hunter%2F2");
    for login in [right, "me"] {
        assert_eq!(
            run(&registry, login, ca).expect_exit(0).rows(),
            [first_order()]
        );
    }
    for (refused, cause) in [
        (
            run(&registry, "me:hunter3", ca),
            "user and password are wrong",
        ),
        (
            run(&registry, right, &certificates.unrelated_ca),
            "certificate verify failed",
        ),
        (run(&misnamed, right, ca), "IP address mismatch"),
    ] {
        refused.expect_exit(1).assert_logged(&[cause]);
    }
}
