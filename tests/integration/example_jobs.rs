//! The jobs in `config/`, on topics of their own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::harness::*;
use crate::many_streams::*;

const WINDOW_SECONDS: i64 = 300;
const DELAY_SECONDS: i64 = 5;

fn example(name: &str, source: &str, input: &Topic) -> Job {
    job_from_toml(&read_from_repository(&format!("config/{name}.toml")))
        .with(&format!("sources.{source}.topics"), json!([input.name]))
}

#[test]
fn word_count_ranks_the_words_of_new_lines() {
    let input = Topic::new(1);
    input.send_records([Record::new("old old old old old")]);
    let job = example("word-count", "lines", &input)
        .with("sinks.screen.format", "json")
        .with("sinks.screen.rows", Value::Null);
    let mut process = job.start();
    input.send_records([Record::new(" be or\tbe  not or be ")]);
    process.wait_for_rows(3);
    let expected =
        [("be", 3), ("or", 2), ("not", 1)].map(|(word, n)| json!({"word": word, "n": n}));
    assert_eq!(process.stop().rows()[..3], expected);
}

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

#[test]
fn error_rate_alerts_once_for_each_incident() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let job = example("error-rate", "requests", &input).with("sinks.alerts.topic", &*output.name);
    let requests = requests();
    let (before, after) = requests.split_at(requests.partition_point(|r| r.second < 250));
    input.send_records(before.iter().map(Request::record));
    input.send_records([Record::new("not a request")]);
    job.until_end();
    // The restart falls within the first incident.
    assert_eq!(output.rows().len(), 1);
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

struct Post {
    second: i64,
    tags: [String; 2],
}

impl Post {
    /// One tag that occurs once, and one of a few that are hot for a while.
    fn nth(second: i64) -> Self {
        let stem = ["rust", "größer", "東京", "हिन्दी"][second as usize % 4];
        let hot = format!("#{stem}_{}", second / 90 + second % 3);
        Self {
            second,
            tags: [hot, format!("#rare{second}")],
        }
    }

    fn record(&self) -> Record {
        let [hot, rare] = &self.tags;
        let text = format!("Look # here,{hot}{}。", rare.to_uppercase());
        Record::new(json!({"text": text, "ts": START + self.second * 1000}).to_string())
    }
}

fn top_ten(posts: &[Post], end: i64) -> BTreeMap<String, Value> {
    let mut uses = BTreeMap::<_, u32>::new();
    let window = end - WINDOW_SECONDS..end;
    let held = posts.iter().filter(|post| window.contains(&post.second));
    for tag in held.flat_map(|post| &post.tags) {
        *uses.entry(tag).or_default() += 1;
    }
    let mut ranking: Vec<_> = uses.into_iter().collect();
    ranking.sort_by_key(|(tag, uses)| (Reverse(*uses), *tag));
    let top = ranking.into_iter().take(10);
    top.map(|(tag, uses)| (tag.clone(), json!({"tag": tag, "uses": uses})))
        .collect()
}

#[test]
fn trending_hashtags_mirrors_just_the_current_ten() {
    let (input, output) = (Topic::new(1), Topic::new(3));
    let mut job =
        example("trending-hashtags", "posts", &input).with("sinks.top_ten.topic", &*output.name);
    let posts: Vec<_> = (0..600).map(Post::nth).collect();
    for (part, parallelism) in [(0..12, 1), (12..200, 3), (200..600, 2)] {
        let part = &posts[part];
        input.send_records(part.iter().map(Post::record));
        job.set("parallelism", parallelism);
        job.until_end();
        let last_closed = part.last().unwrap().second - DELAY_SECONDS;
        assert_eq!(output.latest_by_key(), top_ten(&posts, last_closed));
    }
}
