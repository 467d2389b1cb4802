//! `panewise demo`, the first thing that a new user runs.

use crate::harness::*;

fn broker_address(output: &Output) -> Option<String> {
    const HOST: &str = "127.0.0.1:";
    let lines = output.stderr.iter().chain(&output.stdout);
    lines
        .filter(|line| line.to_lowercase().contains("broker") || line.contains("kcat"))
        .find_map(|line| {
            let port = line
                .split_once(HOST)?
                .1
                .split(|c: char| !c.is_ascii_digit())
                .next()?;
            Some(format!("{HOST}{port}"))
        })
}

#[test]
fn the_demo_shows_live_results_and_counts_what_a_person_types() {
    let folder = tempfile::tempdir().unwrap();
    let mut process = Process::spawn(panewise().arg("demo").current_dir(&folder));
    process.wait_until("the broker's address", |output| {
        broker_address(output).is_some()
    });
    process.wait_until("two slides", |output| output.batch_times().len() >= 2);

    let page = StatusPage::after("in a browser, at", &mut process);
    assert_eq!(page.json()["name"], "demo");

    let broker = Broker::at(&broker_address(process.output()).unwrap());
    // Often enough to outrank the demo's own words.
    Topic::existing(&broker, "lines", 1).send_records([Record::new("zebrafinch ".repeat(5000))]);
    process.wait_until("the typed word's count", |output| {
        output
            .stdout
            .iter()
            .any(|line| line.contains("zebrafinch") && line.contains("5000"))
    });

    process.signal(Signal::INT);
    process.finish().expect_exit(0);
    assert_eq!(
        std::fs::read_dir(&folder).unwrap().count(),
        0,
        "the demo left files behind"
    );
}
