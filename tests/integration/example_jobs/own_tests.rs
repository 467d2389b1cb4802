//! Each job's own `[[tests]]`: on the job as it is written, and as others might write it.

use super::from_config;
use crate::harness::*;
use crate::many_streams::*;

/// Jobs, and for each the streams to write differently.
const OTHER_WAYS: &[(&str, &[(&str, &str)])] = &[
    (
        "ad-clicks",
        &[(
            "allowed",
            "SELECT * FROM clicks WHERE user NOT IN (SELECT user FROM banned)",
        )],
    ),
    (
        "ad-clicks",
        &[
            (
                "allowed",
                "SELECT c.* FROM clicks c LEFT JOIN banned b ON b.user = c.user WHERE b.user IS NULL",
            ),
            (
                "top_ads",
                "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY day, province ORDER BY clicks DESC) AS place \
                 FROM (SELECT CAST(ts AS DATE) AS day, province, ad, count(*) AS clicks FROM allowed GROUP BY 1, 2, 3)) \
                 WHERE place < 4",
            ),
        ],
    ),
    (
        "daily-active-users",
        &[(
            "first_launches",
            "SELECT DISTINCT ON (user_id) * FROM launches ORDER BY user_id, ts",
        )],
    ),
    (
        "daily-active-users",
        &[
            (
                "first_launches",
                "SELECT user_id, device, ts FROM (SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY ts) AS n \
                 FROM launches) WHERE n = 1",
            ),
            (
                "daily",
                "SELECT CAST(ts AS DATE) AS day, count(DISTINCT user_id) AS users FROM launches GROUP BY day",
            ),
        ],
    ),
    (
        "order-lines",
        &[(
            "wide",
            "SELECT p.*, name, country FROM (SELECT line_id, order_id, o.ts AS ordered_at, sku, \
             quantity * price AS amount, o.customer_id FROM lines l JOIN orders o USING (order_id)) p \
             LEFT JOIN customers USING (customer_id) ORDER BY line_id",
        )],
    ),
    (
        "error-rate",
        &[(
            "incidents",
            "SELECT window_end() AS since, * FROM (SELECT host, count(*) AS total, \
             avg(CASE WHEN status BETWEEN 500 AND 599 THEN 1 ELSE 0 END) AS error_rate FROM requests GROUP BY host) \
             WHERE total >= 100 AND error_rate > 0.05",
        )],
    ),
    (
        "trending-hashtags",
        &[(
            "trending",
            "SELECT lower(word) AS tag, count(*) AS uses FROM posts \
             LATERAL VIEW explode(split(replace(text, '#', ' #'), '[^#\\w]+')) words AS word \
             WHERE starts_with(word, '#') GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
        )],
    ),
    (
        "category-revenue",
        &[(
            "revenue",
            "SELECT category_id, max(name) AS name, sum(orders) AS orders, sum(amount) AS revenue \
             FROM deltas LEFT JOIN categories USING (category_id) GROUP BY category_id",
        )],
    ),
];

#[track_caller]
fn assert_passes_and_is_incremental(job: &Job) {
    let run = |verb| {
        Process::spawn(&mut job.command(verb, &[]))
            .finish()
            .expect_exit(0)
    };
    run("validate");
    run("test");
    let plans = run("explain").stdout.join("\n");
    assert!(
        plans.contains("incremental: yes") && !plans.contains("incremental: no"),
        "{plans}"
    );
}

#[test]
fn every_job_is_valid_incremental_and_passes_its_tests() {
    let mut failures = Failures::default();
    let pattern = in_repository("config/*.toml");
    let files: Vec<_> = glob::glob(pattern.to_str().unwrap()).unwrap().collect();
    assert!(!files.is_empty());
    for file in files.into_iter().map(Result::unwrap) {
        let name = file.file_stem().unwrap().to_str().unwrap();
        failures.check(name, || {
            assert_passes_and_is_incremental(&from_config(name))
        });
    }
    failures.assert_none();
}

#[test]
fn other_ways_to_write_a_job_do_as_well() {
    let mut failures = Failures::default();
    for (name, streams) in OTHER_WAYS {
        let mut job = from_config(name);
        for (stream, sql) in *streams {
            job.set(&format!("streams.{stream}.sql"), *sql);
        }
        failures.check(&format!("{name}: {streams:?}"), || {
            assert_passes_and_is_incremental(&job)
        });
    }
    failures.assert_none();
}
