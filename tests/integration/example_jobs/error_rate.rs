use std::collections::BTreeMap;

use super::{crash, example, write_to};
use crate::harness::*;

const WINDOW_SECONDS: i64 = 300;

struct Request {
    second: i64,
    host: &'static str,
    status: u16,
}

impl Request {
    fn record(&self) -> Record {
        let time = chrono::DateTime::from_timestamp_millis(START + self.second * 1000).unwrap();
        let local = time.with_timezone(&chrono::FixedOffset::east_opt(2 * 3600).unwrap());
        Record::new(format!(
            r#"{} 203.0.113.7 - - [{}] "GET /?q=\"500\" HTTP/1.1" {} 19"#,
            self.host,
            local.format("%d/%b/%Y:%H:%M:%S %z"),
            self.status,
        ))
    }
}

fn requests() -> Vec<Request> {
    let mut requests = Vec::new();
    for second in 0..900 {
        let mut add = |host, fails: bool| {
            let status = if fails { 503 } else { 404 };
            requests.push(Request {
                second,
                host,
                status,
            });
        };
        let has_outage = (150..190).contains(&second) || (700..730).contains(&second);
        add("twice-down", has_outage);
        add("just-at-the-limit", second % 20 == 19);
        if second % 4 == 0 {
            add("too-quiet-to-judge", true);
        }
    }
    requests
}

fn incidents(requests: &[Request]) -> Vec<Value> {
    let (mut alerts, mut failing_before) = (Vec::new(), Vec::new());
    for end in 1..=requests.last().unwrap().second + WINDOW_SECONDS {
        let mut hosts = BTreeMap::<_, (u32, u32)>::new();
        let window = end - WINDOW_SECONDS..end;
        for request in requests.iter().filter(|r| window.contains(&r.second)) {
            let (total, errors) = hosts.entry(request.host).or_default();
            *total += 1;
            *errors += u32::from(request.status >= 500);
        }
        hosts.retain(|_, (total, errors)| *total >= 100 && *errors * 20 > *total);
        for (host, (total, errors)) in &hosts {
            if !failing_before.contains(host) {
                alerts.push(json!({
                    "since": timestamp(START + end * 1000), "host": host, "total": total,
                    "error_rate": f64::from(*errors) / f64::from(*total),
                }));
            }
        }
        failing_before = hosts.into_keys().collect();
    }
    alerts
}

/// The whole log is a backlog, in which the quiet host would pass for busy by the time of arrival.
#[test]
fn alerts_once_for_each_incident() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let mut job = example("error-rate", &[("requests", &input)]);
    write_to(&mut job, "alerts", &output);
    let requests = requests();
    let (before, after) = requests.split_at(requests.partition_point(|r| r.second < 250));
    input.send_records(before.iter().map(Request::record));
    input.send_records([Record::new("not a request")]);
    let mut process = job.start();
    // The crash comes while the first incident lasts.
    process.wait_until("the first alert", |_| output.rows().len() == 1);
    crash(&mut job, process);
    input.send_records(after.iter().map(Request::record));
    job.drain();

    let expected = incidents(&requests);
    let outages = expected.iter().filter(|row| row["host"] == "twice-down");
    assert_eq!(outages.count(), 2);
    assert_same_rows(&output.rows(), &expected);
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert_eq!(letters[0]["record"], "not a request");
}
