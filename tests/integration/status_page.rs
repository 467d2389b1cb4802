//! The status page, in a real browser and on the wire.

use std::io::Read;
use std::net::TcpStream;

use crate::harness::*;

const MARKUP: &str = "<img src=x id=injected><script>document.title='injected'</script>";

#[test]
fn a_browser_shows_the_job_and_its_records_as_text() {
    let topic = Topic::new(2);
    let job = Job::by_event_time(&topic)
        .with("sources.events.event_time.idle", "1h")
        .totals(60, 1)
        .file_sink();
    topic.send_to(0, &[Event::at(0, MARKUP), Event::at(9000, "a")]);
    topic.send_to(1, &[Event::at(5000, "a")]);
    topic.send_records([Record::new(format!("bad {MARKUP}"))]);
    let mut process = job.start();
    let page = StatusPage::of(&mut process);
    poll_until("a result, a dead letter and a chart", || {
        let json = page.json();
        let latency = &json["history"]
            .as_array()
            .unwrap()
            .last()
            .unwrap_or(&Value::Null)["latency_ms"];
        [
            &json["results"][0],
            &json["latest_dead_letters"][0],
            latency,
        ]
        .iter()
        .all(|it| !it.is_null())
    });
    // A result means that both partitions were read, so no record can end this silence.
    page.wait_for_finding("has been silent");

    let (mut markup, mut complaints) = Default::default();
    // On a loaded machine the server may give up on the browser's first request.
    poll_until("the page to load", || {
        (markup, complaints) = page.in_browser();
        markup.contains(&format!("<h1 id=\"name\">{}</h1>", job.name))
    });
    let escaped = MARKUP.replace('<', "&lt;").replace('>', "&gt;");
    for shown in [
        "<b>events</b>",
        "<b>results</b>",
        "1m sliding by 1s",
        "<b>archive</b>",
        "class=\"line note\"",
        "class=\"line rare\"",
        "batch interval",
        "has been silent",
        &format!(
            "<td>{}/1</td><td>0</td><td>1</td><td>2023-11-14 22:14:03</td>",
            topic.name
        ),
        &format!("\"item\":\"{escaped}\""),
        &format!("<pre>bad {escaped}</pre>"),
    ] {
        assert!(markup.contains(shown), "{shown} is not in {markup}");
    }
    assert!(!markup.contains("<img src=\"x\""));
    assert_eq!(complaints, Vec::<String>::new());
}

#[test]
fn the_page_is_read_only_answers_only_known_hosts_and_holds_no_secret() {
    let topic = Topic::new(1);
    let job = Job::by_arrival_time(&topic)
        .with(
            "sources.events.properties",
            json!({"security.protocol": "plaintext", "sasl.password": "swordfish"}),
        )
        .with("allowed_hosts", json!(["jobs.test"]))
        .query("SELECT id FROM events WHERE item <> 'swordfish'")
        .console_sink();
    topic.send(&events(3, 1));
    let mut process = job.start();
    process.wait_for_rows(3);
    let page = StatusPage::of(&mut process);

    for path in ["/", "/page.js", "/status.json", "/metrics", "/healthz"] {
        let reply = page.get(path);
        assert!(
            reply
                .headers
                .contains("content-security-policy: default-src 'none'")
        );
        assert!(!reply.headers.contains("unsafe") && !reply.body.contains("swordfish"));
        assert_eq!(page.request("POST", path, "localhost").code, 405);
        let refused = page.request("GET", path, "other.test:4040");
        assert_eq!(refused.code, 403);
        assert!(refused.body.contains("allowed_hosts"));
    }
    for host in ["localhost:8080", "[::1]", "jobs.test:443"] {
        assert_eq!(page.request("GET", "/status.json", host).code, 200);
    }
    assert_eq!(page.get("/job.toml").code, 404);

    // Clients that never ask keep nobody out, and are dropped.
    let mut idle = [(); 80].map(|()| TcpStream::connect(page.0).unwrap());
    assert_eq!(page.get("/").code, 200);
    idle[0].set_read_timeout(Some(HANG_DEADLINE)).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
}
